add_library(fmha_plugins STATIC guard.cpp identity.cpp plugins.cpp python.cpp subprocess.cpp)
target_link_libraries(fmha_plugins
  PUBLIC fmha_backends
  PRIVATE fmha_problem fmha_quick_build fmt::fmt-header-only ${CMAKE_DL_LIBS})
if(FMHA_CUDA OR FMHA_HIP)
  set(gpu_build 1)
else()
  set(gpu_build 0)
endif()
set_source_files_properties(python.cpp PROPERTIES COMPILE_DEFINITIONS FMHA_GPU_BUILD=${gpu_build})
