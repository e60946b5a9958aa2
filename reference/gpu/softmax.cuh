// The GPU twin's first kernel: each query's maximum and sums over its keys.
#pragma once

#include "reference/gpu/scores.cuh"

namespace fmha::reference::gpu {

struct SoftmaxStorage {
  Factors factors;
  SoftmaxSums parts[kTile][kSide];
};
static_assert(sizeof(SoftmaxStorage) <= kSharedBytes);

__device__ __forceinline__ void absorb(const Slice& slice, const Head& head, Index i, Index j,
                                       const Score& score, SoftmaxSums& sums) {
  const KeyFacts key = slice.keys[head.key_row(j)];
  const double length = slice.query_lengths[head.query_row(i)];
  sums.raise_to(score.value);
  const double weight = weight_of(score, sums.maximum);
  sums.weight += weight;
  sums.error += weight * slice.envelope.score_error(length, key, score.features);
  sums.value_energy += weight * square(score.features.keep) * key.value_energy;
}

__device__ __forceinline__ SoftmaxSums merge(const SoftmaxSums (&parts)[kSide]) {
  SoftmaxSums total;
#pragma unroll 1
  for (SoftmaxSums part : parts) {
    total.raise_to(part.maximum);
    part.raise_to(total.maximum);
    total.weight += part.weight;
    total.error += part.error;
    total.value_energy += part.value_energy;
  }
  return total;
}

// Fills `slice.softmax`.
static __global__ void __launch_bounds__(kThreads)
    sum_softmax(const Slice slice, const Tasks tasks) {
  auto& storage = *reinterpret_cast<SoftmaxStorage*>(shared_memory);
  for (Index task = blockIdx.x; task < tasks.count; task += gridDim.x) {
    const Head& head = tasks.data[task].head;
    const Range queries = tasks.data[task].own;
    const Range seen = head.visibility.keys_of(queries);

    SoftmaxSums sums[kEach];
    for (Index first = seen.begin; first < seen.end; first += kTile) {
      Results<double> dots = {};
      dot_rows(slice.q.tile(head.query_rows(queries)),
               slice.k.tile(head.key_rows(seen.piece(first, kTile))), storage.factors, dots);
      for_each_of(dots, slice.plain, [&](int r, int c, double dot, bool plain) {
        const Index i = queries.begin + row_of(r);
        const Index j = first + column_of(c);
        if (!head.visibility.sees(i, j)) return;
        const double product = product_of(slice, dot);
        absorb(slice, head, i, j, plain ? Score{product, {}} : score_of(slice, head, i, j, product),
               sums[r]);
      });
    }

#pragma unroll
    for (int r = 0; r < kEach; ++r) storage.parts[row_of(r)][column_of(0)] = sums[r];
    __syncthreads();
    if (const Index i = threadIdx.x; i < queries.size()) {
      slice.softmax[head.query_row(queries.begin + i)] = merge(storage.parts[i]);
    }
    __syncthreads();
  }
}

}  // namespace fmha::reference::gpu
