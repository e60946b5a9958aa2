include(${PROJECT_SOURCE_DIR}/cmake/FmhaBenchPerf.cmake)

if(NOT FMHA_CUDA AND NOT FMHA_HIP)
  set(FMHA_BENCH_GPU cpu)  # as the installed package has it
endif()
fmha_bench_add_perf_test(dense CONFIG dense FLAGS -v=0
  BASELINES ${PROJECT_SOURCE_DIR}/configs/baselines)

# A skip would hide in a test of several parts, so each class is a test.
foreach(class PerfFunction WithoutGpu)
  add_test(NAME Perf.${class} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/function_test.py
    $<TARGET_FILE:fmha_bench> ${CMAKE_COMMAND} ${CMAKE_CTEST_COMMAND} ${class})
  set_tests_properties(Perf.${class} PROPERTIES
    LABELS unit SKIP_REGULAR_EXPRESSION "OK \\(skipped")
endforeach()
