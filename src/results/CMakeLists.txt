add_library(fmha_results STATIC
  ck.cpp
  document.cpp
  figures.cpp
  files.cpp
  growth.cpp
  json.cpp
  layout.cpp
  record.cpp
  remarks.cpp
  result.cpp
  result_file.cpp
  saved.cpp
  saved_problem.cpp
  summary.cpp
  table.cpp
  variation.cpp)
target_link_libraries(fmha_results
  PUBLIC fmha_problem
  PRIVATE fmha_quick_build fmt::fmt-header-only nlohmann_json::nlohmann_json)
# The one text that can be tens of megabytes long.
set_source_files_properties(document.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
