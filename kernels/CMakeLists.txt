add_library(fmha_interface INTERFACE)
target_include_directories(fmha_interface INTERFACE include)

add_library(fmha_kernels STATIC runtime/geometry.cpp)
target_include_directories(fmha_kernels PRIVATE .)
target_link_libraries(fmha_kernels PUBLIC fmha_interface)

if(NOT FMHA_CUDA)
  target_sources(fmha_kernels PRIVATE dispatch/absent.cpp)
  return()
endif()

target_sources(fmha_kernels PRIVATE
  dispatch/choice.cpp
  dispatch/native.cpp
  hopper/backward_plan.cpp
  hopper/forward_plan.cpp
  hopper/mapped_plan.cpp
  hopper/tensor_map.cpp
  runtime/empty_plan.cu
  runtime/launch.cpp)
target_link_libraries(fmha_kernels PRIVATE CUDA::cudart_static)

set(FMHA_INSTANCES "${PROJECT_SOURCE_DIR}/configs/instances.json" CACHE FILEPATH
    "The list of kernel instances to build")
include(Instances.cmake)
fmha_add_instances(fmha_kernels "${FMHA_INSTANCES}")
