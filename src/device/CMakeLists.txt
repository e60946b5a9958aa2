add_library(fmha_device STATIC
  fingerprint.cpp hardware.cpp host_device.cpp host_facts.cpp host_memory.cpp recycler.cpp
  sensors.cpp)
target_include_directories(fmha_device PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fmha_device PRIVATE fmt::fmt-header-only OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

set(gpu_sources gpu/facts.cpp gpu/gpu_device.cpp gpu/runtime.cpp)
if(FMHA_CUDA)
  target_sources(fmha_device PRIVATE ${gpu_sources} gpu/utility_kernels.cu)
  target_link_libraries(fmha_device PRIVATE CUDA::cudart_static)
elseif(FMHA_HIP)
  target_sources(fmha_device PRIVATE ${gpu_sources})
  target_link_libraries(fmha_device PRIVATE fmha::hip_runtime)
  fmha_add_hip_sources(fmha_device gpu/utility_kernels.cu)
else()
  target_sources(fmha_device PRIVATE no_gpu.cpp)
endif()
# A test links its own in place of these.
set_source_files_properties(gpu/facts.cpp gpu/gpu_device.cpp no_gpu.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
