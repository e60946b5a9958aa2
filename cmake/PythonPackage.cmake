# The compiled files of the Python package: the component `python`, which only pip installs. They
# link neither Python nor PyTorch, so one wheel serves every version of both.
add_library(fmha_ops MODULE ${PROJECT_SOURCE_DIR}/src/ops/find.cpp)
target_link_libraries(fmha_ops PRIVATE fmha_backends)
set(exports ${PROJECT_SOURCE_DIR}/src/ops/exports.map)
target_link_options(fmha_ops PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(fmha_ops PROPERTIES LINK_DEPENDS ${exports}
  INSTALL_RPATH_USE_LINK_PATH "${FMHA_HIP}")

set(in_package DESTINATION fmha_bench/_compiled COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS fmha_bench fmha_ops ${in_package})
# Of what the executable holds.
install(FILES cmake/re2-licence.txt src/report/page/chartjs-licence.txt ${in_package})
