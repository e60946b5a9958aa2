add_executable(fmha_kernels_tests
  agenda_test.cpp choice_test.cpp decode_test.cpp emulator_test.cpp geometry_test.cpp
  architecture_test.cpp narrow_test.cpp)
target_include_directories(fmha_kernels_tests PRIVATE "${PROJECT_SOURCE_DIR}/kernels")
target_link_libraries(fmha_kernels_tests PRIVATE fmha_kernels GTest::gmock_main)
gtest_discover_tests(fmha_kernels_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)
