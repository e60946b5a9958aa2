file(GLOB suite_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/suites/*.json)
set(models_file ${PROJECT_SOURCE_DIR}/configs/models.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${suite_files} ${models_file})
file(READ ${models_file} models)
set(suites "")
foreach(path IN LISTS suite_files)
  cmake_path(GET path STEM name)
  file(READ ${path} json)
  string(APPEND suites "\n{\"${name}\", R\"suite(${json})suite\"},")
endforeach()
configure_file(built_in.cpp.in built_in.cpp @ONLY)

target_sources(fmha_job PRIVATE
  axes.cpp
  example_77.cpp
  file_arguments.cpp
  file_flags.cpp
  flags.cpp
  json_input.cpp
  load.cpp
  models.cpp
  settings.cpp
  spec_file.cpp
  suite.cpp
  sweep.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/built_in.cpp)
