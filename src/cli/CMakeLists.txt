file(GLOB suite_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/suites/*.json)
set(models_file ${PROJECT_SOURCE_DIR}/configs/models.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${suite_files} ${models_file})
file(READ ${models_file} models)
set(suites "")
foreach(path IN LISTS suite_files)
  cmake_path(GET path STEM name)
  file(READ ${path} json)
  string(APPEND suites "\n{\"${name}\", R\"suite(${json})suite\"},")
endforeach()
configure_file(built_in.cpp.in built_in.cpp @ONLY)

set(version_source ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
add_custom_target(fmha_version
  COMMAND ${CMAKE_COMMAND} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${version_source}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/Version.cmake
  BYPRODUCTS ${version_source}
  COMMENT "Noting the commit"
  VERBATIM)

# It changes with every commit.
set_source_files_properties(${version_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(fmha_cli STATIC
  arguments.cpp
  axes.cpp
  bench.cpp
  cli.cpp
  command_table.cpp
  compare.cpp
  dry_run.cpp
  example_77.cpp
  extras.cpp
  file_arguments.cpp
  file_flags.cpp
  file_kind.cpp
  flags.cpp
  fuzz.cpp
  help.cpp
  info.cpp
  job.cpp
  json_input.cpp
  list.cpp
  load.cpp
  merge.cpp
  models.cpp
  outcome.cpp
  output.cpp
  printer.cpp
  progress.cpp
  report.cpp
  selection.cpp
  selftest.cpp
  settings.cpp
  spec_file.cpp
  specs.cpp
  stress.cpp
  stress_problems.cpp
  stress_subjects.cpp
  suite.cpp
  supervision.cpp
  sweep.cpp
  tune.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/built_in.cpp
  ${version_source})
target_link_libraries(fmha_cli
  PUBLIC fmha_backends fmha_fuzz fmha_isolate fmha_results fmha_run
  PRIVATE fmha_device fmha_plugins fmha_quick_build fmha_selftest CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json)

add_executable(fmha_bench main.cpp)
add_executable(fmha_bench::fmha_bench ALIAS fmha_bench)
target_link_libraries(fmha_bench PRIVATE fmha_cli)
set_target_properties(fmha_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
