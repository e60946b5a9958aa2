add_library(fmha_compile STATIC
  architecture.cpp
  builder.cpp
  designs.cpp
  driver.cpp
  nvrtc.cpp
  source.cpp
  spec.cpp)
file(GLOB specs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/specs/*.json)
fmha_embed(fmha_compile HEADER compile/embedded.hpp FUNCTION fmha::compile::embedded_files
  ROOTS ${PROJECT_SOURCE_DIR} FILES ${specs} ${PROJECT_SOURCE_DIR}/configs/instances.json)
target_include_directories(fmha_compile PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(fmha_compile
  PUBLIC fmha_kernels
  PRIVATE fmha_plugins fmha_problem fmha_quick_build fmt::fmt-header-only
          nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)

include(${PROJECT_SOURCE_DIR}/cmake/HipFlags.cmake)
list(JOIN FMHA_HIP_FLAGS " " hip_flags)
set_source_files_properties(driver.cpp PROPERTIES COMPILE_DEFINITIONS "FMHA_HIP_FLAGS=\"${hip_flags}\"")
if(FMHA_HIP)
  set_source_files_properties(architecture.cpp PROPERTIES COMPILE_DEFINITIONS FMHA_WITH_HIP)
endif()
