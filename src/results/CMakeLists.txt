add_library(fmha_results STATIC
  ck.cpp
  files.cpp
  json.cpp
  layout.cpp
  record.cpp
  remarks.cpp
  result.cpp
  result_file.cpp
  summary.cpp
  table.cpp
  variation.cpp)
target_link_libraries(fmha_results
  PUBLIC fmha_problem
  PRIVATE fmha_quick_build fmt::fmt-header-only nlohmann_json::nlohmann_json)
