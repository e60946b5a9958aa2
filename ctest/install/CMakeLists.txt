# A skip would hide in a test of several parts, so each class is a test.
function(fmha_python_tests file)
  foreach(class IN LISTS ARGN)
    add_test(NAME Install.${class}
      COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${class})
    set_tests_properties(Install.${class} PROPERTIES LABELS unit SKIP_RETURN_CODE 77
      RESOURCE_LOCK install_manifest)
    set_property(TEST Install.${class} PROPERTY ENVIRONMENT
      "FMHA_BUILD=${PROJECT_BINARY_DIR}" "FMHA_CMAKE=${CMAKE_COMMAND}"
      "CMAKE_GENERATOR=${CMAKE_GENERATOR}" "CC=${CMAKE_C_COMPILER}"
      "CUDACXX=${CMAKE_CUDA_COMPILER}" "CUDAToolkit_ROOT=${CUDAToolkit_LIBRARY_ROOT}")
  endforeach()
endfunction()

fmha_python_tests(install_test.py Prefix Plugin GpuPlugin Archive Debian)
fmha_python_tests(manual_test.py Man Bash Zsh)
