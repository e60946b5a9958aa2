# The body of the script that fmha_bench_add_perf_test() writes for each test. It runs the test;
# with -DRECORD=ON it records a baseline, and with -DFROM=a.json,b.json it takes one from files.
cmake_minimum_required(VERSION 3.20)

get_filename_component(scratch "${CMAKE_SCRIPT_MODE_FILE}" DIRECTORY)
set(scratch "${scratch}/${NAME}")
file(MAKE_DIRECTORY "${scratch}")

set(device_flags ${FLAGS})
list(FILTER device_flags INCLUDE REGEX "^--?device=")
# These two would take the host in the place of a lost GPU.
string(TOLOWER ",${BACKEND}," backends)
if(REQUIRE_GPU AND NOT device_flags AND backends MATCHES ",(auto|all),")
  set(device_flags -device=0)
endif()
if(RELATIVE_TO)
  string(APPEND BACKEND ",${RELATIVE_TO}")
  set(peer_flag "-relative-to=${RELATIVE_TO}")
endif()
if(CONFIG)
  list(PREPEND FLAGS "-config=${CONFIG}")
endif()

# Paths in the flags start from the directory that added the test.
function(run_suite file)
  execute_process(COMMAND "${BENCH}" -backend=${BACKEND} ${FLAGS} "-jsonfile=${file}"
    WORKING_DIRECTORY "${SOURCES}" RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${NAME}: fmha_bench ended with status ${status}")
  endif()
endfunction()

# Sets `device` and `baseline`, its directory, from the text of a result file.
function(find_baseline json)
  string(JSON device GET "${json}" device name)
  string(REGEX REPLACE "[^a-zA-Z0-9]+" "-" directory "${device}")
  string(REGEX REPLACE "^-|-$" "" directory "${directory}")
  string(TOLOWER "${directory}" directory)
  set(device "${device}" PARENT_SCOPE)
  set(baseline "${BASELINES}/${NAME}/${directory}" PARENT_SCOPE)
endfunction()

# The old baseline goes only once the new one is whole.
function(store directory files)
  list(JOIN files "," listed)
  execute_process(COMMAND "${BENCH}" compare "${listed}" "${listed}" ${peer_flag}
    WORKING_DIRECTORY "${directory}" RESULT_VARIABLE status OUTPUT_QUIET)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${NAME}: these files make no baseline, and the old one is kept")
  endif()
  list(TRANSFORM files PREPEND "${directory}/" REGEX "^[^/]")
  list(GET files 0 first)
  file(READ "${first}" json)
  find_baseline("${json}")
  file(REMOVE_RECURSE "${baseline}.new")
  set(count 0)
  foreach(path IN LISTS files)
    math(EXPR count "${count} + 1")
    file(READ "${path}" json)
    # Commands hold this machine's paths, and `compare` reads none.
    string(REGEX REPLACE "\"command\": ?\"[^\"\\]*\"" "\"command\":\"\"" json "${json}")
    file(WRITE "${baseline}.new/${count}.json" "${json}")
  endforeach()
  file(REMOVE_RECURSE "${baseline}")
  file(RENAME "${baseline}.new" "${baseline}")
  message(STATUS "recorded ${count} files for ${NAME} on ${device} in ${baseline}")
endfunction()

if(DEFINED FROM)
  string(REPLACE "," ";" files "${FROM}")
  store("${CMAKE_CURRENT_SOURCE_DIR}" "${files}")
  return()
endif()

if(RECORD)
  foreach(run RANGE 1 ${RUNS})
    run_suite("${scratch}/${run}.json")
    list(APPEND files ${run}.json)
  endforeach()
  store("${scratch}" "${files}")
  return()
endif()

# A tiny case names the device, so that no suite runs for nothing.
execute_process(
  COMMAND "${BENCH}" fwd -backend=${BACKEND} ${device_flags} -b=1 -h=1 -s=64 -d=64 -v=0 -warmup=0
          -repeat=1 -jsonfile=-
  RESULT_VARIABLE status OUTPUT_VARIABLE json ERROR_VARIABLE complaint)
if(status EQUAL 77 AND REQUIRE_GPU)
  message(FATAL_ERROR "${NAME}: this machine had a GPU when the build was configured, but now:\n"
    "${complaint}To skip the test here, configure with -DFMHA_BENCH_REQUIRE_GPU=OFF")
elseif(status EQUAL 77)
  message(STATUS "skipped: ${complaint}")
  return()
elseif(json STREQUAL "")
  message(FATAL_ERROR "${NAME}: fmha_bench ended with status ${status}: ${complaint}")
endif()
find_baseline("${json}")
file(GLOB files RELATIVE "${baseline}" "${baseline}/*.json")
if(NOT files)
  message(STATUS "skipped: no baseline for ${device} in ${baseline}; "
    "build the target record-${NAME} to make one")
  return()
endif()

run_suite("${scratch}/new.json")
list(JOIN files "," listed)
# A rerun needs the run's own kernels.
foreach(flag IN LISTS FLAGS)
  if(flag MATCHES "^(--?specs=|--?tuning=)(.+)")
    set(path "${CMAKE_MATCH_2}")
    if(EXISTS "${SOURCES}/${path}")
      set(path "${SOURCES}/${path}")
    endif()
    list(APPEND kernel_flags "${CMAKE_MATCH_1}${path}")
  endif()
endforeach()
# By bare names, since a directory's may hold a comma.
execute_process(
  COMMAND "${BENCH}" compare "${listed}" "${scratch}/new.json" -rerun -threshold=${THRESHOLD}
          -backend=${BACKEND} ${peer_flag} ${device_flags} ${kernel_flags}
  WORKING_DIRECTORY "${baseline}" RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "${NAME}: compare ended with status ${status}. "
    "If the change is meant, build the target record-${NAME}")
endif()
