add_library(fmha_selftest STATIC
  launch_buffers.cpp
  rivals.cpp
  simulated/backward.cpp
  simulated/block.cpp
  simulated/forward.cpp)
target_link_libraries(fmha_selftest
  PUBLIC fmha_results fmha_run
  PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
# These only arrange work and handle text.
fmha_add_quick_sources(fmha_selftest
  cache_faults.cpp faults.cpp planted.cpp report.cpp scenes.cpp selftest.cpp tampered.cpp)
