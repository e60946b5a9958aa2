add_library(fmha_tampered STATIC placements.cpp tampered.cpp)
target_include_directories(fmha_tampered PUBLIC .)
target_link_libraries(fmha_tampered PUBLIC fmha_selftest)

add_library(fmha_variations STATIC variations.cpp)
target_include_directories(fmha_variations PUBLIC .)
target_link_libraries(fmha_variations PUBLIC fmha_interface fmha_problem)

add_library(fmha_fake_nvml MODULE fake_nvml.cpp)

add_executable(fmha_engine_tests
  allowance_test.cpp cache_test.cpp element_test.cpp fp8_test.cpp hard_inputs_test.cpp
  device_test.cpp hardware_test.cpp latent_test.cpp launch_guard_test.cpp masks_test.cpp
  dump_test.cpp features_test.cpp handover_test.cpp measure_test.cpp runner_test.cpp serving_test.cpp
  tensors_test.cpp validate_test.cpp)
target_link_libraries(fmha_engine_tests
  PRIVATE fmha_run fmha_tampered fmha_variations
          nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX GTest::gmock_main)
add_dependencies(fmha_engine_tests fmha_fake_nvml)
set_source_files_properties(device_test.cpp
  PROPERTIES COMPILE_DEFINITIONS FMHA_FAKE_NVML="$<TARGET_FILE:fmha_fake_nvml>")
# On a busy machine, threads that spin while they wait make these tests much slower.
gtest_discover_tests(fmha_engine_tests DISCOVERY_MODE PRE_TEST
  PROPERTIES LABELS unit ENVIRONMENT OMP_WAIT_POLICY=passive)
