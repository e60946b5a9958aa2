#pragma once

#include <cuda.h>

#include "fmha/backend.h"

namespace fmha::kernels::hopper {

// A b, h, s, d tensor of 16-bit values.
struct TensorShape {
  const char* name;
  int64_t batch, heads, rows, columns;
  fmha_strides strides;
};

// The tensors of a problem.
struct Shapes {
  TensorShape q, k, v, o, d_o, dq, dk, dv;

  explicit Shapes(const fmha_problem& problem);
};

// Throws Unsupported unless the copy engine can address the tensor.
void check_copyable(const TensorShape& shape);

// A map for copies of `box_rows` by one panel, swizzled as a SharedTile.
CUtensorMap make_tensor_map(const void* data, const TensorShape& shape, int box_rows);

}  // namespace fmha::kernels::hopper
