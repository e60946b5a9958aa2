add_library(fmha_tensors STATIC
  alibi.cpp
  cache_map.cpp
  edges.cpp
  element.cpp
  fill.cpp
  guarded_buffer.cpp
  hard_inputs.cpp
  padding.cpp
  place.cpp
  safetensors.cpp
  safetensors_header.cpp
  tensor.cpp
  tensor_file.cpp)
target_link_libraries(fmha_tensors
  PUBLIC fmha_device fmha_problem
  PRIVATE Eigen3::Eigen fmt::fmt-header-only nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
# These only handle text; see fmha_quick_build.
set_source_files_properties(safetensors_header.cpp tensor_file.cpp
  PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-Og>;$<$<BOOL:${FMHA_SANITIZE}>:-O0>")
