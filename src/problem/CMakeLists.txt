add_library(fmha_problem STATIC
  borrowed_flags.cpp
  bounds.cpp
  cache.cpp
  census.cpp
  flags.cpp
  identity.cpp
  key_lists.cpp
  latent.cpp
  length_list.cpp
  lengths.cpp
  magnitudes.cpp
  mask_rules.cpp
  mask_text.cpp
  masked_bias.cpp
  place.cpp
  precision.cpp
  prefix.cpp
  sequences.cpp
  steps.cpp
  text.cpp
  validity.cpp
  visibility.cpp
  work.cpp)
target_include_directories(fmha_problem PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fmha_problem PRIVATE fmha_quick_build fmt::fmt-header-only)
