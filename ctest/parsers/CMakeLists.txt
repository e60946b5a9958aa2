# With the fuzzer's entry, so that every build compiles it.
add_library(fmha_parser_invariants OBJECT fuzzer.cpp invariants.cpp)
target_link_libraries(fmha_parser_invariants PUBLIC fmha_cli fmt::fmt-header-only)

add_executable(fmha_parsers_tests garbage_test.cpp heap.cpp models_test.cpp saved_test.cpp)
target_compile_definitions(fmha_parsers_tests
  PRIVATE FMHA_PARSER_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds.txt"
          FMHA_SCHEMA_1="${PROJECT_SOURCE_DIR}/ctest/store/schema-1.json")
target_link_libraries(fmha_parsers_tests PRIVATE fmha_parser_invariants GTest::gtest_main)
gtest_discover_tests(fmha_parsers_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)

if(NOT FMHA_SANITIZE)
  return()
endif()
add_executable(fmha_parser_fuzzer $<TARGET_OBJECTS:fmha_parser_invariants>)
target_link_libraries(fmha_parser_fuzzer PRIVATE fmha_cli -fsanitize=fuzzer)
# The fuzzer is guided by the coverage of the parsers alone. Unlike -fsanitize=fuzzer-no-link,
# this flag goes with the precompiled header.
set(coverage -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
target_compile_options(fmha_problem PRIVATE ${coverage})
set(src ${PROJECT_SOURCE_DIR}/src)
set_property(SOURCE ${src}/sweep/axes.cpp ${src}/sweep/flags.cpp ${src}/sweep/suite.cpp
  ${src}/sweep/sweep.cpp ${src}/tensors/safetensors_header.cpp
  ${src}/results/document.cpp ${src}/results/saved_problem.cpp
  TARGET_DIRECTORY fmha_job fmha_results fmha_tensors APPEND PROPERTY COMPILE_OPTIONS ${coverage})
