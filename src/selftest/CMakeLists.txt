add_library(fmha_selftest STATIC
  cache_faults.cpp
  faults.cpp
  launch_buffers.cpp
  planted.cpp
  report.cpp
  rivals.cpp
  scenes.cpp
  selftest.cpp
  simulated/backward.cpp
  simulated/block.cpp
  simulated/forward.cpp
  tampered.cpp)
target_link_libraries(fmha_selftest
  PUBLIC fmha_results fmha_run
  PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
# These only arrange work and handle text.
set_source_files_properties(
  cache_faults.cpp faults.cpp planted.cpp report.cpp scenes.cpp selftest.cpp tampered.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)
