# What `cmake --install` and CPack deliver. Nothing installed names the prefix, so it can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# A build of the executable alone, as scripts/bench makes, can then be installed.
add_dependencies(fmha_bench fmha_shared_kernels fmha_manual)
if(FMHA_HIP)
  # ROCm's own directory is not on the loader's path.
  set_target_properties(fmha_bench fmha_shared_kernels PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

install(TARGETS fmha_bench fmha_interface fmha_shared_kernels EXPORT fmha_benchTargets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(PROGRAMS scripts/slurm TYPE BIN RENAME fmha_slurm)
install(DIRECTORY kernels/include/fmha TYPE INCLUDE)
include(cmake/PythonPackage.cmake)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fmha_bench)
set(data_dir ${CMAKE_INSTALL_DATADIR}/fmha_bench)
if(FMHA_HIP)
  set(gpu hip)
elseif(FMHA_CUDA)
  set(gpu cuda)
else()
  set(gpu cpu)
endif()
configure_package_config_file(cmake/fmha_benchConfig.cmake.in package/fmha_benchConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS data_dir)
write_basic_package_version_file(package/fmha_benchConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(EXPORT fmha_benchTargets NAMESPACE fmha_bench:: DESTINATION ${package_dir})
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ cmake/ DESTINATION ${package_dir}
  FILES_MATCHING PATTERN "fmha_benchConfig*.cmake" PATTERN "FmhaBenchPerf*.cmake")
install(DIRECTORY configs/ DESTINATION ${data_dir}
  PATTERN instances.json EXCLUDE PATTERN peers.json EXCLUDE)
install(DIRECTORY examples DESTINATION ${data_dir} PATTERN __pycache__ EXCLUDE)

set(manual ${PROJECT_BINARY_DIR}/manual)
install(FILES ${manual}/fmha_bench.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${manual}/fmha_bench.bash RENAME fmha_bench
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
# Under /usr, Debian's zsh reads only the second.
foreach(directory site-functions vendor-completions)
  install(FILES ${manual}/_fmha_bench DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/${directory})
endforeach()
install(FILES LICENSE README.md CHANGELOG.md cmake/re2-licence.txt
  src/report/page/chartjs-licence.txt TYPE DOC)
install(DIRECTORY docs TYPE DOC)
# Where Debian looks for a package's licence.
install(FILES LICENSE RENAME copyright DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/fmha-bench)

if((FMHA_FIRST_USE AND NOT FMHA_PRECOMPILE STREQUAL "all") OR
    NOT FMHA_EMULATE MATCHES "^(common|all)$")
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  configure_file(cmake/PrecompileAll.cmake.in PrecompileAll.cmake @ONLY)
  set(CPACK_INSTALL_SCRIPTS ${PROJECT_BINARY_DIR}/PrecompileAll.cmake)
endif()
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME fmha_bench-${PROJECT_VERSION}-${gpu}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CONTACT "fmha_bench maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "runs, checks and times fused attention kernels")
set(CPACK_PACKAGE_DESCRIPTION "The benchmark (${gpu} build), its kernel library and header, and a
CMake package.")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_PACKAGE_NAME fmha-bench)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/[.]git/" "^${PROJECT_SOURCE_DIR}/build[^/]*/")
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
