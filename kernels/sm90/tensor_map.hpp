#pragma once

#include "runtime/machine.hpp"
#include "runtime/shapes.hpp"
#include "sm90/params.hpp"

namespace fmha::kernels::sm90 {

// For a shape that can be ragged. Its box is `box_rows` of a patch, in a grid that is `grid_width`
// wide. An Origin's `end` is the sequence's first row, and nothing is clipped.
TensorMap make_patch_map(const Machine& machine, const void* data, const TensorShape& shape,
                         int box_rows, int64_t grid_width);

// Whether a map of it can stop at the ends of sequences.
bool can_be_ragged(const TensorShape& shape);

// Rows from one batch entry to the next, where it can.
int64_t batch_rows(const TensorShape& shape);

// Why TMA cannot take a tensor, or all those of a problem; empty if it can.
std::string copy_refusal(const TensorShape& shape);
std::string tma_refusal(const fmha_problem& problem);

// Copies `box_rows` by one panel, of one head after the other, swizzled as a SharedTile.
TensorMap make_tensor_map(const Machine& machine, const void* data, const TensorShape& shape,
                          int box_rows, bool ragged, int box_heads = 1);

// A ragged map whose box has the heads of one row after the other. Origin::packed_corner_in is for
// it.
TensorMap make_packed_map(const Machine& machine, const void* data, const TensorShape& shape,
                          int box_rows, int box_heads);

}  // namespace fmha::kernels::sm90
