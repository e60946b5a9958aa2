add_library(fmha_run STATIC
  append_check.cpp
  appended_rows.cpp
  budget.cpp
  contest.cpp
  device_tensors.cpp
  devices.cpp
  dump.cpp
  examiner.cpp
  input_axes.cpp
  input_file.cpp
  input_names.cpp
  input_rows.cpp
  input_sequences.cpp
  interface.cpp
  kernel_filter.cpp
  kv_cache.cpp
  length_tensors.cpp
  operands.cpp
  oracle.cpp
  plan.cpp
  plan_timer.cpp
  roles.cpp
  rotation.cpp
  run.cpp
  scales.cpp
  stage.cpp
  trial.cpp)
target_link_libraries(fmha_run
  PUBLIC fmha_backends fmha_measure fmha_problem fmha_validate
  PRIVATE fmha_results fmha::re2 fmt::fmt-header-only)
