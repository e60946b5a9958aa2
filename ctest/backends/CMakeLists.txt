add_executable(fmha_backends_tests
  cpu_cache_test.cpp cpu_eight_bit_test.cpp cpu_test.cpp cudnn_test.cpp
  exact.cpp registry_test.cpp simd_test.cpp trial.cpp)
target_link_libraries(fmha_backends_tests
  PRIVATE fmha_backends fmha_brute_force fmt::fmt-header-only OpenMP::OpenMP_CXX GTest::gmock_main)
gtest_discover_tests(fmha_backends_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)
