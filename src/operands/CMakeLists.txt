add_library(fmha_operands STATIC
  alone.cpp
  device_tensors.cpp
  disguise.cpp
  input_axes.cpp
  input_file.cpp
  input_lists.cpp
  input_mask.cpp
  input_names.cpp
  input_rows.cpp
  input_sequences.cpp
  kv_cache.cpp
  length_tensors.cpp
  list_tensors.cpp
  mask_tensors.cpp
  operands.cpp
  roles.cpp
  rotation.cpp
  scales.cpp
  sequence_rows.cpp
  sinks.cpp)
target_link_libraries(fmha_operands
  PUBLIC fmha_interface fmha_problem fmha_reference fmha_tensors
  PRIVATE fmt::fmt-header-only)
# It hands whole rows to the other libraries, so more would only lengthen the build.
target_compile_options(fmha_operands PRIVATE $<$<CONFIG:Release>:-O1>)
