add_executable(fmha_reference_tests
  brute_force.cpp sample.cpp simulated_kernel.cpp emulator/emulator.cpp emulator/twin.cpp
  dropout_test.cpp envelope_test.cpp twin_test.cpp values_test.cpp)
target_include_directories(fmha_reference_tests PRIVATE emulator)
target_link_libraries(fmha_reference_tests
  PRIVATE fmha_reference_host Eigen3::Eigen fmt::fmt-header-only GTest::gmock_main)
# The twin is written for nvcc: it has unroll pragmas, and casts its shared memory.
set_source_files_properties(emulator/twin.cpp
  PROPERTIES COMPILE_OPTIONS "-O2;-Wno-unknown-pragmas;-fno-strict-aliasing")
gtest_discover_tests(fmha_reference_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)
