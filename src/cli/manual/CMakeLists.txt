if(FMHA_SANITIZE)
  return()
endif()

add_executable(fmha_manual_writer completion.cpp main.cpp man_page.cpp)
target_link_libraries(fmha_manual_writer PRIVATE fmha_cli fmha_quick_build fmt::fmt-header-only)
set_target_properties(fmha_manual_writer PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(directory ${PROJECT_BINARY_DIR}/manual)
set(files ${directory}/fmha_bench.1 ${directory}/fmha_bench.bash ${directory}/_fmha_bench)
add_custom_command(OUTPUT ${files}
  COMMAND fmha_manual_writer ${directory}
  DEPENDS fmha_manual_writer
  COMMENT "Writing the man page and the shells' completion"
  VERBATIM)
add_custom_target(fmha_manual ALL DEPENDS ${files})
