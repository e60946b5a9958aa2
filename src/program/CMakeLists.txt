set(version_source ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
add_custom_target(fmha_version
  COMMAND ${CMAKE_COMMAND} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${version_source}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/Version.cmake
  BYPRODUCTS ${version_source}
  COMMENT "Noting the commit"
  VERBATIM)

add_library(fmha_program STATIC ${version_source})
target_include_directories(fmha_program PUBLIC ${PROJECT_SOURCE_DIR}/src)
