# Sets FMHA_BENCH_REQUIRE_GPU once this machine has shown a GPU. It stays set, so that configuring
# again after the GPU is lost does not turn a failure into a skip.
function(fmha_bench_note_gpu)
  if(DEFINED FMHA_BENCH_REQUIRE_GPU OR FMHA_BENCH_GPU STREQUAL "cpu")
    return()
  endif()
  if(NOT FMHA_BENCH_GPU STREQUAL "hip")
    execute_process(COMMAND nvidia-smi -L OUTPUT_VARIABLE nvidia ERROR_QUIET TIMEOUT 30)
  endif()
  if(NOT FMHA_BENCH_GPU STREQUAL "cuda")
    find_program(enumerator rocm_agent_enumerator HINTS ENV ROCM_PATH PATHS /opt/rocm
      PATH_SUFFIXES bin NO_CACHE)
    execute_process(COMMAND "${enumerator}" OUTPUT_VARIABLE amd ERROR_QUIET TIMEOUT 30)
  endif()
  if("${nvidia}" MATCHES "GPU [0-9]+:" OR "${amd}" MATCHES "gfx[1-9]")
    set(FMHA_BENCH_REQUIRE_GPU ON CACHE BOOL "Perf tests fail, and do not skip, with no GPU")
  endif()
endfunction()

# fmha_bench_add_perf_test(NAME [CONFIG suite] [BACKEND list] [THRESHOLD percent]
#                          [RELATIVE_TO backend] [BASELINES directory] [RUNS count] [FLAGS flag...])
#
# Adds the test NAME, labelled `perf`, which times a suite and compares it with the baseline of the
# device found, and the target record-NAME, which records it. See docs/guide/regressions.md.
function(fmha_bench_add_perf_test name)
  set(options CONFIG BACKEND THRESHOLD RELATIVE_TO BASELINES RUNS)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "${options}" FLAGS)
  if(arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES OR NOT (arg_CONFIG OR arg_FLAGS))
    message(FATAL_ERROR "fmha_bench_add_perf_test(${ARGV}): give a name, then CONFIG or FLAGS, and "
      "a value after each of these words that you use: ${options}")
  endif()
  foreach(default IN ITEMS BACKEND=native THRESHOLD=3 BASELINES=baselines RUNS=5)
    string(REGEX MATCH "(.*)=(.*)" default ${default})
    if(NOT DEFINED arg_${CMAKE_MATCH_1})
      set(arg_${CMAKE_MATCH_1} ${CMAKE_MATCH_2})
    endif()
  endforeach()
  if(NOT arg_RUNS MATCHES "^[1-9][0-9]?$")
    message(FATAL_ERROR "fmha_bench_add_perf_test(${name}): RUNS ${arg_RUNS} is not from 1 to 99")
  endif()
  get_filename_component(arg_BASELINES "${arg_BASELINES}" ABSOLUTE)
  fmha_bench_note_gpu()

  set(script "${CMAKE_BINARY_DIR}/perf/${name}.cmake")
  set(content "")
  foreach(option IN LISTS options ITEMS FLAGS)
    string(APPEND content "set(${option} [==[${arg_${option}}]==])\n")
  endforeach()
  file(GENERATE OUTPUT "${script}" CONTENT "${content}\
set(NAME [==[${name}]==])
set(REQUIRE_GPU [==[${FMHA_BENCH_REQUIRE_GPU}]==])
set(SOURCES [==[${CMAKE_CURRENT_SOURCE_DIR}]==])
set(BENCH [==[$<TARGET_FILE:fmha_bench::fmha_bench>]==])
include([==[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/FmhaBenchPerfRun.cmake]==])
")

  add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" -P "${script}")
  # A script chooses its exit status only from CMake 3.29 on.
  set_tests_properties(${name} PROPERTIES
    LABELS perf RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "^-- skipped: ")
  add_custom_target(record-${name} COMMAND "${CMAKE_COMMAND}" -DRECORD=ON -P "${script}"
    USES_TERMINAL VERBATIM)
  add_dependencies(record-${name} fmha_bench::fmha_bench)
endfunction()
