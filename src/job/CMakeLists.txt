# sweep, compare, stress and tune add their files, so that a unity build instantiates the libraries'
# templates only once.
add_library(fmha_job STATIC
  extras.cpp
  file_kind.cpp
  fit.cpp
  gpus.cpp
  job.cpp
  other_shards.cpp
  output.cpp
  selection.cpp
  specs.cpp
  supervision.cpp)
target_link_libraries(fmha_job
  PUBLIC fmha_backends fmha_compile fmha_features fmha_fuzz fmha_isolate fmha_program fmha_results
         fmha_run fmha_shard
  PRIVATE fmha_device fmha_plugins fmha_quick_build fmt::fmt-header-only
          nlohmann_json::nlohmann_json)
