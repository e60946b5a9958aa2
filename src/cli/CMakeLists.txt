add_library(fmha_cli STATIC
  arguments.cpp
  bench.cpp
  cli.cpp
  command_table.cpp
  compare.cpp
  dry_run.cpp
  fuzz.cpp
  help.cpp
  info.cpp
  list.cpp
  merge.cpp
  outcome.cpp
  printer.cpp
  progress.cpp
  recorder.cpp
  report.cpp
  selftest.cpp
  specs.cpp
  stress.cpp
  tune.cpp)
target_link_libraries(fmha_cli
  PUBLIC fmha_job fmha_report
  PRIVATE fmha_device fmha_plugins fmha_quick_build fmha_selftest CLI11::CLI11 fmt::fmt-header-only
          nlohmann_json::nlohmann_json)

add_executable(fmha_bench main.cpp)
add_executable(fmha_bench::fmha_bench ALIAS fmha_bench)
target_link_libraries(fmha_bench PRIVATE fmha_cli)
set_target_properties(fmha_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_subdirectory(manual)
