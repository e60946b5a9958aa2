# These start the program some hundreds of times, which is slow under the sanitizers.
if(FMHA_SANITIZE)
  return()
endif()

foreach(subject suites flags borrowed captures serving latent)
  add_test(NAME CommandLine.${subject}
    COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${subject}_test.py)
  set_tests_properties(CommandLine.${subject} PROPERTIES
    LABELS unit ENVIRONMENT FMHA_BENCH=$<TARGET_FILE:fmha_bench>)
endforeach()

add_test(NAME Smoke.Suite.native COMMAND fmha_bench -config=smoke -backend=native)
set_tests_properties(Smoke.Suite.native PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RUN_SERIAL ON
  FAIL_REGULAR_EXPRESSION "[0-9]+ (unsupported|invalid|unverified)")
