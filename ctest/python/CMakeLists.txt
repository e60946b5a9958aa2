# A skip would hide in a test of several parts, so each class is a test.
function(fmha_bridge_tests file label)
  foreach(class IN LISTS ARGN)
    add_test(NAME Python.${class} COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${class})
    set_tests_properties(Python.${class} PROPERTIES LABELS ${label} SKIP_RETURN_CODE 77)
    # Without its bytecode, every import of PyTorch takes twice as long.
    set_property(TEST Python.${class} PROPERTY ENVIRONMENT
      "FMHA_BENCH=$<TARGET_FILE:fmha_bench>" "FMHA_BUILD=${PROJECT_BINARY_DIR}"
      "CC=${CMAKE_C_COMPILER}" "PYTHONDONTWRITEBYTECODE="
      "PYTHONPYCACHEPREFIX=${CMAKE_CURRENT_BINARY_DIR}/bytecode")
    if(label STREQUAL gpu)
      set_property(TEST Python.${class} PROPERTY RUN_SERIAL ON)
    endif()
  endforeach()
endfunction()

fmha_bridge_tests(abi_test.py unit Abi)
fmha_bridge_tests(adapters_test.py unit Adapters TritonInterpreted)
fmha_bridge_tests(adapters_test.py gpu GpuAdapters FlashAttention)
fmha_bridge_tests(bridge_test.py unit Bridge)
fmha_bridge_tests(bridge_test.py gpu GpuBridge)
fmha_bridge_tests(imports_test.py unit Imports)
fmha_bridge_tests(loading_test.py unit Loading WithoutTorch)
fmha_bridge_tests(models_test.py unit Transformers Recording)
fmha_bridge_tests(models_test.py gpu GpuTransformers GpuRecording)
fmha_bridge_tests(operators_test.py unit Operators)
fmha_bridge_tests(operators_test.py gpu GpuOperators)
fmha_bridge_tests(ops_test.py unit Ops)
fmha_bridge_tests(ops_test.py gpu GpuOps)
fmha_bridge_tests(steps_test.py unit Steps)
fmha_bridge_tests(package_test.py unit Package)
