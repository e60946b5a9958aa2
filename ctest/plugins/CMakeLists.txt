# Plugins made from the example. The environment tells `odd` how to behave.
add_library(odd MODULE odd.c)
target_include_directories(odd PRIVATE ${PROJECT_SOURCE_DIR}/examples/plugin)
add_library(mine_host MODULE ${PROJECT_SOURCE_DIR}/examples/plugin/mine.c)
foreach(plugin odd mine_host)
  target_link_libraries(${plugin} PRIVATE fmha_interface m)
  if(FMHA_X86_64_V3 AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    target_compile_options(${plugin} PRIVATE -mf16c)  # without it, conversions take most of the tests' time
  endif()
endforeach()

foreach(subject plugins specs tune)
  add_test(NAME OwnKernels.${subject} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${subject}_test.py)
  set_tests_properties(OwnKernels.${subject} PROPERTIES LABELS unit SKIP_REGULAR_EXPRESSION "OK \\(skipped")
  set_property(TEST OwnKernels.${subject} PROPERTY ENVIRONMENT
    FMHA_BENCH=$<TARGET_FILE:fmha_bench> PYTHONPATH=${PROJECT_SOURCE_DIR}/ctest/suites
    CC=${CMAKE_C_COMPILER} FMHA_PLUGINS=${CMAKE_CURRENT_BINARY_DIR} FMHA_LIBRARY=$<TARGET_FILE:fmha_shared_kernels>)
endforeach()
