add_library(fmha_brute_force STATIC answer.cpp brute_force.cpp part.cpp sample.cpp shapes.cpp)
target_include_directories(fmha_brute_force PUBLIC .)
target_link_libraries(fmha_brute_force
  PUBLIC fmha_reference_host PRIVATE Eigen3::Eigen fmt::fmt-header-only)

add_library(fmha_twin_tests OBJECT twin_test.cpp emulator/emulator.cpp "${FMHA_FIBER_SOURCE}")
target_include_directories(fmha_twin_tests PUBLIC emulator PRIVATE "${PROJECT_SOURCE_DIR}/kernels")
target_link_libraries(fmha_twin_tests
  PUBLIC fmha_brute_force Eigen3::Eigen fmt::fmt-header-only GTest::gmock_main ${CMAKE_DL_LIBS})
# The twin is written for nvcc: it has unroll pragmas, and casts its memory.
set_source_files_properties(emulator/twin.cpp
  PROPERTIES COMPILE_OPTIONS "-O2;-Wno-unknown-pragmas;-fno-strict-aliasing")

add_executable(fmha_reference_tests
  figures.cpp formulas.cpp simulate.cpp emulator/twin.cpp
  dropout_test.cpp eight_bit_test.cpp envelope_test.cpp huge_bias_test.cpp steps_test.cpp
  values_test.cpp)
target_link_libraries(fmha_reference_tests PRIVATE fmha_simulated_kernel fmha_twin_tests)
gtest_discover_tests(fmha_reference_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)

# The twin as it is built for AMD.
add_executable(fmha_plain_twin_tests emulator/twin.cpp)
target_compile_definitions(fmha_plain_twin_tests PRIVATE FMHA_PLAIN_TWIN)
target_link_libraries(fmha_plain_twin_tests PRIVATE fmha_twin_tests)
gtest_discover_tests(fmha_plain_twin_tests TEST_PREFIX Plain DISCOVERY_MODE PRE_TEST
  PROPERTIES LABELS unit)
