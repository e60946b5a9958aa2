// The GPU twin works on a slice of the KV heads at a time, which bounds the memory that it needs.
#pragma once

#include "reference/layout.hpp"

namespace fmha::reference::gpu {

inline constexpr double kSliceBytes = 0x1p31;

// How many KV heads, with their query heads, fit in `bytes` of device memory. At least 1.
Index slice_length(const Attention& attention, Passes passes, double bytes);

// A tile of a head's queries, or of its keys.
struct Task {
  Head head;
  Range own;
};

// For the first `members` query heads of each of some KV heads, which count through the batch.
std::vector<Task> tasks_of(const Layout& layout, Range kv_heads, Index members, Axis axis,
                           Index tile);

// gpu_forward and gpu_backward, with a given size of slice.
Forward sliced_forward(const Attention& attention, double slice_bytes);
Backward sliced_backward(const Attention& attention, const Forward& forward, double slice_bytes);

}  // namespace fmha::reference::gpu
