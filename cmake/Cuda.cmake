# Decides whether there is CUDA code, and for which GPUs. Afterwards FMHA_CUDA is ON or OFF.
set(FMHA_CUDA AUTO CACHE STRING "Build the CUDA code: ON, OFF, or AUTO for where nvcc is found")
set_property(CACHE FMHA_CUDA PROPERTY STRINGS AUTO ON OFF)

if(FMHA_HIP)
  return()
elseif(NOT FMHA_CUDA)
  message(STATUS "CPU-only build: FMHA_CUDA is off")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND "$ENV{CUDACXX}" STREQUAL "")
  include("${CMAKE_CURRENT_LIST_DIR}/FindNvcc.cmake")
  if(nvcc)
    set(CMAKE_CUDA_COMPILER "${nvcc}" CACHE FILEPATH "The CUDA compiler" FORCE)
  elseif(FMHA_CUDA MATCHES "^[Aa][Uu][Tt][Oo]$")
    message(STATUS "CPU-only build: no nvcc was found on PATH or under CUDA_HOME")
    set(FMHA_CUDA OFF)
    return()
  else()
    message(FATAL_ERROR "FMHA_CUDA=${FMHA_CUDA}, but no nvcc was found. "
      "Put it on PATH, set CUDA_HOME, or pass -DFMHA_CUDA=OFF.")
  endif()
endif()
set(FMHA_CUDA ON)

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "CUDA architectures")
endif()
set(nvcc "${CMAKE_CUDA_COMPILER}")
if(NOT nvcc)
  separate_arguments(nvcc UNIX_COMMAND "$ENV{CUDACXX}")
endif()
fmha_choose_cuda_architectures(FMHA_CUDA_ARCHITECTURES "${nvcc}" "${CMAKE_CUDA_ARCHITECTURES}")

# Most device code has instructions of sm_80, so older GPUs get only the harness's own kernels. Where
# there is no other they also get the GPU reference, in the plain form that would slow a newer one.
set(CMAKE_CUDA_ARCHITECTURES ${FMHA_CUDA_ARCHITECTURES})
list(FILTER CMAKE_CUDA_ARCHITECTURES EXCLUDE REGEX "^[5-7]")
cmake_language(DEFER CALL set_property
  TARGET fmha_device PROPERTY CUDA_ARCHITECTURES ${FMHA_CUDA_ARCHITECTURES})
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real)
  cmake_language(DEFER CALL set_property
    TARGET fmha_reference PROPERTY CUDA_ARCHITECTURES ${FMHA_CUDA_ARCHITECTURES})
  cmake_language(DEFER CALL target_compile_definitions fmha_reference PRIVATE FMHA_PLAIN_TWIN)
endif()

enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_EXTENSIONS OFF)
include("${CMAKE_CURRENT_LIST_DIR}/NvccFlags.cmake")
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${FMHA_NO_SPECIAL_MATH}>")
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  # Debian 12's CMake is one patch too old to know nvcc's flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()
message(STATUS "CUDA ${CUDAToolkit_VERSION}, architectures: ${FMHA_CUDA_ARCHITECTURES}")
