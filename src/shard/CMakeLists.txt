add_library(fmha_shard STATIC join.cpp parallel.cpp resume.cpp split.cpp)
target_link_libraries(fmha_shard
  PUBLIC fmha_isolate fmha_results
  PRIVATE fmha_quick_build fmt::fmt-header-only)
