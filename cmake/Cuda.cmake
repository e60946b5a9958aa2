# Decides whether there is CUDA code, and for which GPUs. Afterwards FMHA_CUDA is ON or OFF.
set(FMHA_CUDA AUTO CACHE STRING "Build the CUDA code: ON, OFF, or AUTO for where nvcc is found")
set_property(CACHE FMHA_CUDA PROPERTY STRINGS AUTO ON OFF)

# The architectures of this machine's GPUs, or sm_90a where it has none.
function(fmha_find_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE listing RESULT_VARIABLE status ERROR_QUIET TIMEOUT 30)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" found "${listing}")
  if(NOT status EQUAL 0 OR NOT found)
    message(STATUS "No GPU was found, so the CUDA code is for Hopper")
    set(found 9.0)
  endif()
  list(REMOVE_DUPLICATES found)
  string(REPLACE "." "" found "${found}")
  list(TRANSFORM found REPLACE "^90$" "90a")
  list(TRANSFORM found APPEND "-real")
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

if(FMHA_HIP)
  return()
elseif(NOT FMHA_CUDA)
  message(STATUS "CPU-only build: FMHA_CUDA is off")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(nvcc nvcc NO_CACHE PATH_SUFFIXES bin
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda)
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

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  fmha_find_architectures(CMAKE_CUDA_ARCHITECTURES)
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_EXTENSIONS OFF)
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  # Debian 12's CMake is one patch too old to know nvcc's flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()
message(STATUS "CUDA ${CUDAToolkit_VERSION}, architectures: ${CMAKE_CUDA_ARCHITECTURES}")
