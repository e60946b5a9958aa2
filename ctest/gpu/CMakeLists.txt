# The tests that every instance takes, on a GPU or in the emulator.
add_library(fmha_instance_tests OBJECT instance.cpp instances_test.cpp support.cpp)
target_link_libraries(fmha_instance_tests
  PUBLIC fmha_run fmha_variations fmt::fmt-header-only GTest::gmock)

add_executable(fmha_gpu_tests
  cudnn_test.cpp limits_test.cpp main.cpp native_test.cpp restart.cpp twin_test.cpp)
target_link_libraries(fmha_gpu_tests PRIVATE fmha_instance_tests)
if(FMHA_CUDA)
  target_sources(fmha_gpu_tests PRIVATE harness_test.cpp)
  target_link_libraries(fmha_gpu_tests PRIVATE fmha_tampered CUDA::cudart_static)
endif()
set_target_properties(fmha_gpu_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# One test to ctest: a process for each case would spend most of its time starting CUDA.
add_test(NAME gpu COMMAND fmha_gpu_tests)
set_tests_properties(gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RUN_SERIAL ON)

add_executable(fmha_emu_tests emulated_test.cpp)
target_link_libraries(fmha_emu_tests PRIVATE fmha_instance_tests GTest::gmock_main)
foreach(lanes 32 64)
  add_test(NAME emu${lanes} COMMAND fmha_emu_tests --gtest_filter=Emu${lanes}/* --gtest_brief=1)
  set_tests_properties(emu${lanes} PROPERTIES LABELS emu ENVIRONMENT OMP_WAIT_POLICY=passive)
endforeach()
