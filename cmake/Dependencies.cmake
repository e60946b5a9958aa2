# The libraries: installed ones first, else a download of the version that Debian 12 ships.
include(FetchContent)

# Unpacks an archive, by its URL or its place in Debian's source pool, which keeps its files
# unchanged, and sets <name>_SOURCE_DIR. The library's own CMake code is not run. Further arguments
# go to FetchContent_Declare.
function(fmha_download name file sha256)
  string(TOUPPER "FETCHCONTENT_SOURCE_DIR_${name}" local_copy)
  message(STATUS "${name} is not installed, or too old: using a download of ${file}. "
    "With no network, set ${local_copy} to its sources.")
  if(NOT file MATCHES "^https:")
    set(file "https://deb.debian.org/debian/pool/main/${file}"
             "https://archive.debian.org/debian/pool/main/${file}")
  endif()
  FetchContent_Declare(${name}
    URL ${file}
    URL_HASH SHA256=${sha256}
    INACTIVITY_TIMEOUT 30
    SOURCE_SUBDIR not-configured
    ${ARGN})
  FetchContent_MakeAvailable(${name})
  string(TOLOWER ${name} lower_name)
  set(${name}_SOURCE_DIR "${${lower_name}_SOURCE_DIR}" PARENT_SCOPE)
endfunction()

function(fmha_import_headers target directory)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE "${directory}")
endfunction()

find_package(OpenMP REQUIRED COMPONENTS CXX)

find_package(Eigen3 3.4 CONFIG QUIET)
if(NOT Eigen3_FOUND)
  fmha_download(Eigen3 e/eigen3/eigen3_3.4.0.orig.tar.bz2
    b4c198460eba6f28d34894e3a5710998818515104d6e74e5cc331ce31e46e626)
  fmha_import_headers(Eigen3::Eigen "${Eigen3_SOURCE_DIR}")
endif()

find_package(CLI11 2.1 CONFIG QUIET)
if(NOT CLI11_FOUND)
  fmha_download(CLI11 c/cli11/cli11_2.1.2+ds.orig.tar.xz
    8143d20b688e98ccce8e24562d3b68e5f47c12e896c42c7ca8553dbde5bed55d)
  fmha_import_headers(CLI11::CLI11 "${CLI11_SOURCE_DIR}/include")
endif()

find_package(nlohmann_json 3.11 CONFIG QUIET)
if(NOT nlohmann_json_FOUND)
  fmha_download(nlohmann_json n/nlohmann-json3/nlohmann-json3_3.11.2.orig.tar.gz
    d69f9deb6a75e2580465c6c4c5111b89c4dc2fa94e3a85fcd2ffcd9a143d9273)
  fmha_import_headers(nlohmann_json::nlohmann_json "${nlohmann_json_SOURCE_DIR}/include")
endif()

find_package(fmt 9 CONFIG QUIET)
if(NOT fmt_FOUND)
  fmha_download(fmt f/fmtlib/fmtlib_9.1.0+ds1.orig.tar.gz
    84ce1c2d0be3a9863935137969dcec6970125caac032f82474640bfc81463583)
  fmha_import_headers(fmt::fmt-header-only "${fmt_SOURCE_DIR}/include")
endif()
# The header-only target spares the executable a shared library, but compiles all of fmt into every
# file, at some four seconds each. With fmt 9 it is made to link one static copy instead.
if(NOT fmt_FOUND OR fmt_VERSION VERSION_LESS 10)
  add_library(fmha_fmt STATIC "${CMAKE_CURRENT_LIST_DIR}/fmt_once.cpp")
  target_include_directories(fmha_fmt SYSTEM PRIVATE
    "$<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>")
  set_target_properties(fmt::fmt-header-only PROPERTIES
    INTERFACE_COMPILE_DEFINITIONS "" INTERFACE_LINK_LIBRARIES fmha_fmt)
endif()

# RE2 is linked statically, so that the executable can be copied to a machine without it. Releases
# since mid-2023 would bring all of Abseil along.
function(fmha_is_re2_alone result directory)
  file(STRINGS "${directory}/re2/re2.h" abseil REGEX "^#include .absl/")
  if(abseil)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(FMHA_RE2_INCLUDE_DIR re2/re2.h VALIDATOR fmha_is_re2_alone)
find_library(FMHA_RE2_LIBRARY libre2.a)
if(FMHA_RE2_INCLUDE_DIR AND FMHA_RE2_LIBRARY)
  fmha_import_headers(fmha::re2 "${FMHA_RE2_INCLUDE_DIR}")
  target_link_libraries(fmha::re2 INTERFACE "${FMHA_RE2_LIBRARY}")
else()
  # Debian's sources lack the generated tables.
  fmha_download(RE2 https://github.com/google/re2/archive/refs/tags/2022-06-01.tar.gz
    f89c61410a072e5cbcf8c27e3a778da7d6fd2f2b5b1445cd4f4508bee946ab0f)
  file(GLOB sources "${RE2_SOURCE_DIR}/re2/*.cc")
  list(APPEND sources "${RE2_SOURCE_DIR}/util/rune.cc" "${RE2_SOURCE_DIR}/util/strutil.cc")
  set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(fmha_re2 STATIC ${sources})
  target_include_directories(fmha_re2 SYSTEM PUBLIC "${RE2_SOURCE_DIR}")
  target_compile_options(fmha_re2 PRIVATE -w -O1)
  add_library(fmha::re2 ALIAS fmha_re2)
endif()

# The report's page is written for Chart.js 3.9; its options change between major versions.
function(fmha_is_chartjs_3_9 result path)
  file(READ "${path}" banner LIMIT 100)
  if(NOT banner MATCHES "Chart\\.js v3\\.9\\.")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_file(FMHA_CHARTJS chart.min.js PATH_SUFFIXES share/javascript/chart.js
  VALIDATOR fmha_is_chartjs_3_9 DOC "chart.min.js of Chart.js 3.9")
if(NOT FMHA_CHARTJS)
  # The binary package, because the sources need Node.js to be built.
  fmha_download(ChartJs n/node-chart.js/libjs-chart.js_3.9.1+~0.2.1-2_all.deb
    16456ab02ad662f480ae3f4d0769a069f69133d0a957821925bbdd648ae5390a
    DOWNLOAD_NO_EXTRACT TRUE DOWNLOAD_NAME package.deb)
  if(EXISTS "${ChartJs_SOURCE_DIR}/package.deb")
    foreach(archive package.deb data.tar.xz)
      file(ARCHIVE_EXTRACT INPUT "${ChartJs_SOURCE_DIR}/${archive}"
        DESTINATION "${ChartJs_SOURCE_DIR}")
    endforeach()
  endif()
  find_file(FMHA_CHARTJS chart.min.js PATHS "${ChartJs_SOURCE_DIR}"
    PATH_SUFFIXES usr/share/javascript/chart.js dist
    VALIDATOR fmha_is_chartjs_3_9 NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED)
endif()

if(FMHA_TESTS)
  # Some systems package GoogleTest without its matchers.
  find_path(FMHA_GMOCK_INCLUDE_DIR gmock/gmock.h)
  if(FMHA_GMOCK_INCLUDE_DIR)
    find_package(GTest 1.12 CONFIG QUIET)
  endif()
  if(NOT GTest_FOUND)
    fmha_download(GTest g/googletest/googletest_1.12.1.orig.tar.gz
      81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2)
    add_subdirectory("${GTest_SOURCE_DIR}" _deps/gtest-build EXCLUDE_FROM_ALL SYSTEM)
  endif()
endif()
