cmake_minimum_required(VERSION 3.25)
project(fmha_bench VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(kernels)
add_subdirectory(reference)
add_subdirectory(src)

option(FMHA_TESTS "Build the tests" ON)
if(FMHA_TESTS)
  enable_testing()
  add_subdirectory(ctest)
endif()
