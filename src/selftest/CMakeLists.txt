# Apart, so that the reference's tests can link it with no GPU runtime.
add_library(fmha_simulated_kernel STATIC
  simulated/backward.cpp simulated/forward.cpp simulated/numbers.cpp simulated/scores.cpp)
target_include_directories(fmha_simulated_kernel PUBLIC ..)
target_link_libraries(fmha_simulated_kernel PUBLIC fmha_interface PRIVATE OpenMP::OpenMP_CXX)

add_library(fmha_selftest STATIC launch_buffers.cpp rivals.cpp)
target_link_libraries(fmha_selftest
  PUBLIC fmha_results fmha_run
  PRIVATE fmha_features fmha_simulated_kernel fmt::fmt-header-only nlohmann_json::nlohmann_json
          OpenMP::OpenMP_CXX)
# These only arrange work and handle text.
fmha_add_quick_sources(fmha_selftest
  cache_faults.cpp faults.cpp latent_faults.cpp launch_faults.cpp mask_faults.cpp planted.cpp
  report.cpp scenes.cpp selftest.cpp simulated/kernel.cpp tampered.cpp)
