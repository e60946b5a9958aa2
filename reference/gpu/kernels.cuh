// The GPU twin's outputs. Each of O, dQ, dK and dV is a weighted sum of one input's rows, so one
// kernel makes all four: a block owns a tile of output rows and recomputes their weights. That
// costs more products than a fused backward, and needs no atomics.
#pragma once

#include "reference/gpu/gradients.cuh"
#include "reference/gpu/softmax.cuh"

namespace fmha::reference::gpu {

template <Output Which>
using Weigher = std::conditional_t<Which == Output::kO, Softmax, Gradients<Which>>;

template <Output Which>
struct Shared {
  typename Weigher<Which>::Storage storage;
  Sight sight;
};

// The sums that Envelope turns into a sigma, dense as query head, row, column.
struct Sums {
  Index columns = 0;
  Window<double> value;
  Window<float> spread, common;
};

// Where in Sums a head's query or key `n` is.
template <Output Which>
__device__ __forceinline__ Index sums_row(const Slice& slice, const Head& head, Index n) {
  if (!kByKey<Which>) return head.query_row(n);
  return head.key_row(n) + (head.query_head - head.kv_head) * slice.s_k;
}

// With no columns there are still LSE and dbias to write.
FMHA_ANYWHERE Index width_count(Index columns) {
  return at_least<Index>(tile_count(columns, kWidth), 1);
}

// kOwnRows rows and kWidth columns of one query head's sums.
template <Output Which>
__device__ __forceinline__ void sweep_task(const Slice& slice, const Task& task, int first_column,
                                           const Sums& sums) {
  static_assert(sizeof(Shared<Which>) <= kSharedBytes);
  auto& [storage, sight] = *reinterpret_cast<Shared<Which>*>(shared_memory);
  const int column = first_column + first_summed_column();

  Weigher<Which> weigher(slice, task, first_column == 0);
  Accumulators own;
  for (Index first = task.met.begin; first < task.met.end; first += kOthers) {
    const Range others = task.met.piece(first, kOthers);
    const Patch patch(task.head.visibility, kByKey<Which> ? others : task.own,
                      kByKey<Which> ? task.own : others, sight);
    if (patch.hidden()) continue;
    weigher.expect_inputs(task.met.piece(others.end, kOthers));
    weigher.weigh(others, patch, storage, own);
    if (column >= sums.columns) continue;
    accumulate<Weigher<Which>::kCommon>(storage.weights, weigher.operand(others), column,
                                        high_word(weigher.operand_unit()), own);
  }
  weigher.finish(storage);

  const Index corner = sums_row<Which>(slice, task.head, task.own.begin) * sums.columns + column;
  for_each_place([&](Place x) {
    if (x.row() >= task.own.size() || column + x.column() >= sums.columns) return;
    const Index at = corner + x.row() * sums.columns + x.column();
    sums.value[at] = own.value[x];
    sums.spread[at] = own.spread[x];
    sums.common[at] = own.common[x];
  });
}

template <Output Which>
__global__ void __launch_bounds__(kThreads)
    sweep(const Slice slice, const Sums sums, const Tasks tasks) {
  const Index widths = width_count(sums.columns);
  for (Index n = blockIdx.x; n < tasks.count * widths; n += gridDim.x) {
    sweep_task<Which>(slice, tasks.data[n / widths], static_cast<int>(n % widths) * kWidth, sums);
  }
}

// Adds up the group that `head` begins, for one element of dK or dV. `first` is that head's.
template <Output Which>
__device__ __forceinline__ void finish_by_key(const Slice& slice, const Sums& sums,
                                              const Head& head, Index first, double& value,
                                              float& sigma) {
  double total = 0;
  double spread = 0;
  double common = 0;
  double shares = 0;
#pragma unroll 1
  for (Index member = 0; member < slice.envelope.group; ++member) {
    const Index at = first + member * slice.s_k * sums.columns;
    total += sums.value[at];
    spread += sums.spread[at];
    common += sums.common[at];
    shares += slice.envelope.share_variance(head, sums.value[at]);
  }
  value = total;
  sigma = Which == Output::kDk ? slice.envelope.dk_sigma(head, total, spread, common, shares)
                               : slice.envelope.dv_sigma(head, total, spread, common, shares);
}

// One element of O or dQ, in that row of Q.
template <Output Which>
__device__ __forceinline__ void finish_by_query(const Slice& slice, const Head& head, Index row,
                                                const Term& sum, double& value, float& sigma) {
  if constexpr (Which == Output::kDq) {
    value = sum.value;
    sigma = slice.envelope.dq_sigma(head, value, sum.spread, sum.common, slice.queries[row]);
  } else {
    const OutputScale scale =
        slice.envelope.output_scale(head, slice.softmax[row], slice.seen_keys[row]);
    value = sum.value * scale.factor;
    sigma = slice.envelope.o_sigma(head, value, sum.spread, sum.common, scale);
  }
}

// Turns the sums into the result. For dK and dV, `tasks` has only the first head of each group.
template <Output Which>
__global__ void __launch_bounds__(kThreads)
    finish(const Slice slice, const Sums sums, const Tasks tasks, const Window<double> value,
           const Window<float> sigma) {
  for (Index task = blockIdx.x; task < tasks.count; task += gridDim.x) {
    const Head& head = tasks.data[task].head;
    const Range own = tasks.data[task].own;
    const Index first = sums_row<Which>(slice, head, own.begin) * sums.columns;
    for (Index n = threadIdx.x; n < own.size() * sums.columns; n += kThreads) {
      const Index at = first + n;
      if constexpr (kByKey<Which>) {
        const Index to = head.key_row(own.begin) * sums.columns + n;
        finish_by_key<Which>(slice, sums, head, at, value[to], sigma[to]);
      } else {
        finish_by_query<Which>(slice, head, at / sums.columns,
                               {sums.value[at], sums.spread[at], sums.common[at]}, value[at],
                               sigma[at]);
      }
    }
  }
}

}  // namespace fmha::reference::gpu
