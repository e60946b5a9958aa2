add_executable(fmha_gpu_tests
  instances_test.cpp limits_test.cpp main.cpp references_test.cpp support.cpp)
target_link_libraries(fmha_gpu_tests PRIVATE fmha_run fmt::fmt-header-only GTest::gmock)
if(FMHA_CUDA)
  target_sources(fmha_gpu_tests PRIVATE harness_test.cpp)
  target_link_libraries(fmha_gpu_tests PRIVATE fmha_tampered CUDA::cudart_static)
endif()
set_target_properties(fmha_gpu_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# One test to ctest: a process for each case would spend most of its time starting CUDA.
add_test(NAME gpu COMMAND fmha_gpu_tests)
set_tests_properties(gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RUN_SERIAL ON)
