add_executable(fmha_fake_gpus fake_gpus.cpp)
target_link_libraries(fmha_fake_gpus PRIVATE fmha_cli fmha_device)

function(fmha_add_store_test name script)
  add_test(NAME ${name} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(${name} PROPERTIES LABELS unit SKIP_RETURN_CODE 77 ENVIRONMENT
    "FMHA_BENCH=$<TARGET_FILE:fmha_bench>;FMHA_FAKE_GPUS=$<TARGET_FILE:fmha_fake_gpus>")
endfunction()

fmha_add_store_test(Store.ShardsAndMerge merge_test.py)
fmha_add_store_test(Store.KillsFullDisksAndResume resume_test.py)
fmha_add_store_test(Store.Outputs outputs_test.py)
fmha_add_store_test(Store.AllDevices all_devices_test.py)
if(NOT FMHA_SANITIZE)
  fmha_add_store_test(Store.Slurm slurm_test.py)
endif()
