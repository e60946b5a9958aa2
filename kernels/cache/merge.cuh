// Merges attention over a shared prefix with that over each sequence's own keys. It takes every row
// of the tensors, since those outside all sequences may hold anything.
#pragma once

#include "cache/params.hpp"
#include "common/partial.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

FMHA_DEVICE void merge_rows(const cache::MergeParams& params) {
  using Four = Vector<float, 4>;
  const int rows = params.rows.value();
  const int heads = params.heads.value();
  const int items = params.entries * rows * heads * params.fours.value();
  wait_for_earlier_kernel();
  FMHA_ROLLED
  for (int item = block_index() * cache::kMergeThreads + static_cast<int>(thread_index());
       item < items; item += params.blocks * cache::kMergeThreads) {
    const int column = item % params.fours * 4;
    const int head = item / params.fours % params.heads;
    const int query = item / params.fours / params.heads;
    const int entry = query / params.rows;
    const int row = query % params.rows;
    const int own_lse = (entry * heads + head) * rows + row;
    const Partial merged = merge_partials<2>(2, [&](int part) {
      const float* output = part == 0 ? params.prefix_output : params.own_output;
      const float lse = part == 0 ? params.prefix_lse[head * params.entries * rows + query]
                                  : params.own_lse[own_lse];
      return Partial{reinterpret_cast<const Four*>(output)[item], {lse, 0}};
    });
    const fmha_strides& strides = params.o.strides;
    store_four(const_cast<void*>(params.o.data),
               entry * strides.batch + head * strides.head + row * strides.row + column,
               params.o.type, params.fp32_output, merged.output);
    if (column == 0 && params.lse != nullptr) params.lse[own_lse] = merged.lse.value();
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
