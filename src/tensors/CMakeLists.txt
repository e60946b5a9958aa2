add_library(fmha_tensors STATIC
  alibi.cpp element.cpp fill.cpp guarded_buffer.cpp padding.cpp safetensors.cpp tensor.cpp)
target_link_libraries(fmha_tensors
  PUBLIC fmha_device
  PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
