include(${PROJECT_SOURCE_DIR}/cmake/FmhaBenchPerf.cmake)

# As the installed package has it.
if(FMHA_HIP)
  set(FMHA_BENCH_GPU hip)
elseif(FMHA_CUDA)
  set(FMHA_BENCH_GPU cuda)
else()
  set(FMHA_BENCH_GPU cpu)
endif()
fmha_bench_add_perf_test(dense CONFIG dense FLAGS -v=0
  BASELINES ${PROJECT_SOURCE_DIR}/configs/baselines)

add_test(NAME PerfFunction COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/function_test.py
  $<TARGET_FILE:fmha_bench> ${CMAKE_COMMAND} ${CMAKE_CTEST_COMMAND})
set_tests_properties(PerfFunction PROPERTIES LABELS unit)
