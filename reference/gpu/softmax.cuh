// The weights of O: a softmax with a running maximum, one tile of keys at a time.
#pragma once

#include "reference/gpu/scores.cuh"

namespace fmha::reference::gpu {

// A thread has a part of two rows. The whole block calls every method.
class Softmax {
 public:
  // Underflow is relative to a row's final maximum, so its term is summed apart, in `common`.
  static constexpr Common kCommon = Common::kSquares;

  struct Storage {
    union {
      Weights weights;
      double parts[3 + SoftmaxSums::kWaves][kParts][kOwnRows];  // at the very end
    };
    double tops[kParts][kOwnRows];
    double factors[kOwnRows];  // by which the last tile shrank the earlier weights
  };

  __device__ __forceinline__ Softmax(const Slice& slice, const Task& task, bool writes)
      : slice_(slice), head_(task.head), queries_(task.own), writes_(writes) {}

  __device__ __forceinline__ void expect_inputs(Range keys) const {
    expect(slice_.k.tile(head_.key_rows(keys)));
    expect(operand(keys));
  }

  __device__ __forceinline__ Rows operand(Range keys) const {
    return slice_.v.tile(head_.key_rows(keys));
  }
  __device__ __forceinline__ double operand_unit() const { return slice_.envelope.v_unit; }

  // Waits for the last weights to be used, and leaves the next ones ready for all to read.
  __device__ __forceinline__ void weigh(Range keys, const Patch& patch, Storage& storage,
                                        Accumulators& sums) {
    Dots dots;
    dot_rows(slice_.q.tile(head_.query_rows(queries_)), slice_.k.tile(head_.key_rows(keys)), dots);
    __syncthreads();
    storage.weights.value.keep(dots);
    score(patch, storage.weights);
    share_tops(storage);
    __syncthreads();
    raise_maxima(storage);
    exponentiate(patch, storage.weights);
    __syncthreads();
    for_each_place([&](Place x) {
      const double factor = storage.factors[x.row()];
      sums.value[x] *= factor;
      sums.spread[x] *= narrow_variance(square(factor));
    });
  }

  // Fills in `slice.softmax`.
  __device__ __forceinline__ void finish(Storage& storage) const {
    __syncthreads();
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      storage.parts[0][own_part()][own_row(n)] = rows_[n].weight;
      storage.parts[1][own_part()][own_row(n)] = rows_[n].error;
      storage.parts[2][own_part()][own_row(n)] = rows_[n].value_energy;
#pragma unroll
      for (int i = 0; i < SoftmaxSums::kWaves; ++i) {
        storage.parts[3 + i][own_part()][own_row(n)] = rows_[n].waves[i];
      }
    }
    __syncthreads();
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      if (!writes_ || own_part() != 0 || own_row(n) >= queries_.size()) continue;
      SoftmaxSums total = {.maximum = rows_[n].maximum};
      for (int each = 0; each < kParts; ++each) {
        total.weight += storage.parts[0][each][own_row(n)];
        total.error += storage.parts[1][each][own_row(n)];
        total.value_energy += storage.parts[2][each][own_row(n)];
#pragma unroll
        for (int i = 0; i < SoftmaxSums::kWaves; ++i) {
          total.waves[i] += storage.parts[3 + i][each][own_row(n)];
        }
      }
      slice_.softmax[head_.query_row(queries_.begin + own_row(n))] = total;
    }
    __syncthreads();
  }

 private:
  __device__ __forceinline__ void score(const Patch& patch, Weights& weights) const {
    for_each_own_cell(slice_.plain, [&](Cell cell, bool plain) {
      const Pair pair = patch.at(cell.row(), cell.other());
      const Term raw = raw_term(slice_, head_, pair, weights.value[cell], plain);
      weights.value[cell] = raw.value;
      weights.spread[cell] = raw.spread;
      weights.common[cell] = raw.common;
    });
  }

  __device__ __forceinline__ static void share_tops(Storage& storage) {
    double tops[2] = {-HUGE_VAL, -HUGE_VAL};
#pragma unroll
    for (int n = 0; n < 4 * kWarpSteps; ++n) {
      tops[n % 2] = at_least(tops[n % 2], storage.weights.value[own_cell(n / 4, n % 4)]);
    }
    storage.tops[own_part()][own_row(0)] = tops[0];
    storage.tops[own_part()][own_row(1)] = tops[1];
  }

  __device__ __forceinline__ void raise_maxima(Storage& storage) {
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      double top = -HUGE_VAL;
#pragma unroll
      for (const auto& tops : storage.tops) top = at_least(top, tops[own_row(n)]);
      const double factor = rows_[n].raise_to(top);
      if (own_part() == 0) storage.factors[own_row(n)] = factor;
    }
  }

  __device__ __forceinline__ void exponentiate(const Patch& patch, Weights& weights) {
    for_each_own_cell(true, [&](Cell cell, bool /*plain*/) {
      const Index key = head_.key_row(patch.at(cell.row(), cell.other()).key);
      const Term term =
          softmax_term(slice_, {weights.value[cell], weights.spread[cell], weights.common[cell]},
                       key, rows_[cell.slot % 2]);
      weights.value[cell] = term.value;
      weights.spread[cell] = term.spread;
    });
  }

  const Slice& slice_;
  const Head& head_;
  Range queries_;
  bool writes_;
  SoftmaxSums rows_[2];
};

}  // namespace fmha::reference::gpu
