// The weights of dQ, dK and dV, one tile at a time.
#pragma once

#include "reference/gpu/scores.cuh"

namespace fmha::reference::gpu {

// Has the methods of Softmax.
template <Output Which>
class Gradients {
 public:
  static constexpr bool kFromDs = Which != Output::kDv;  // if not, the weights are P
  static constexpr Common kCommon = Which == Output::kDq ? Common::kFp8ThatCancels : Common::kFp8;

  struct Storage {
    Weights weights;
    union {
      Cells<double> dp;
      float lost[kParts][kOwnRows][2];  // at the very end
    };
  };

  __device__ __forceinline__ Gradients(const Slice& slice, const Task& task, bool writes)
      : slice_(slice), head_(task.head), own_(task.own), writes_(Which == Output::kDq && writes) {}

  __device__ __forceinline__ void expect_inputs(Range others) const {
    expect(rows_of(slice_.q, slice_.k, others));
    expect(rows_of(slice_.d_o, slice_.v, others));
  }

  __device__ __forceinline__ Rows operand(Range others) const {
    return kFromDs ? rows_of(slice_.q, slice_.k, others) : rows_of(slice_.d_o, slice_.v, others);
  }

  __device__ __forceinline__ double operand_unit() const {
    return pick(slice_.envelope.k_unit, slice_.envelope.q_unit, slice_.envelope.d_o_unit);
  }

  __device__ __forceinline__ void weigh(Range others, const Patch& patch, Storage& storage,
                                        Accumulators& /*sums*/) {
    Dots dots;
    if constexpr (kFromDs) {
      multiply(slice_.d_o, slice_.v, others, dots);
      storage.dp.keep(dots);
    }
    multiply(slice_.q, slice_.k, others, dots);
    __syncthreads();
    storage.weights.value.keep(dots);
    for_each_own_cell(slice_.plain, [&](Cell cell, bool plain) {
      const Pair pair =
          kByKey<Which> ? patch.at(cell.other(), cell.row()) : patch.at(cell.row(), cell.other());
      differentiate(pair, cell, plain, storage);
    });
    __syncthreads();
  }

  // Fills in `slice.lost`.
  __device__ __forceinline__ void finish(Storage& storage) const {
    if (!writes_) return;
    __syncthreads();
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      storage.lost[own_part()][own_row(n)][0] = lost_[n].kept;
      storage.lost[own_part()][own_row(n)][1] = lost_[n].dropped;
    }
    __syncthreads();
    if (const auto row = static_cast<int>(threadIdx.x); row < own_.size()) {
      LostDs total;
      for (const auto& part : storage.lost) total.add({part[row][0], part[row][1]});
      slice_.lost[head_.query_row(own_.begin + row)] = total;
    }
    __syncthreads();
  }

 private:
  template <class T>
  __device__ __forceinline__ static T pick(T for_dq, T for_dk, T for_dv) {
    if (Which == Output::kDq) return for_dq;
    return Which == Output::kDk ? for_dk : for_dv;
  }

  // Of whichever input the others are rows of.
  __device__ __forceinline__ Rows rows_of(const Dense& by_query, const Dense& by_key,
                                          Range others) const {
    return kByKey<Which> ? by_query.tile(head_.query_rows(others))
                         : by_key.tile(head_.key_rows(others));
  }

  __device__ __forceinline__ void multiply(const Dense& by_query, const Dense& by_key, Range others,
                                           Dots& dots) const {
    dot_rows(
        kByKey<Which> ? by_key.tile(head_.key_rows(own_)) : by_query.tile(head_.query_rows(own_)),
        rows_of(by_query, by_key, others), dots);
  }

  // Scores that are not seen are computed too, so that the plain case has no branch.
  __device__ __forceinline__ void differentiate(const Pair& pair, Cell cell, bool plain,
                                                Storage& storage) {
    Weights& weights = storage.weights;
    const ScoreGradient x = gradient_of<kFromDs>(slice_, head_, pair, weights.value[cell],
                                                 kFromDs ? storage.dp[cell] : 0, plain);

    weights.value[cell] = only_if(pair.seen, kFromDs ? x.ds : x.dv);
    weights.spread[cell] = only_if(pair.seen, pick(x.dq_spread, x.dk_spread, x.dv_spread));
    weights.common[cell] = only_if(pair.seen, pick(x.dq_common, x.dk_common, x.dv_common));
#pragma unroll
    for (int n = 0; n < (Which == Output::kDq ? 2 : 0); ++n) {
      const bool counts = pair.seen && cell.slot % 2 == n;
      lost_[n].add({only_if(counts, x.lost.kept), only_if(counts, x.lost.dropped)});
    }
    if (!plain && writes_) write_dbias(slice_, head_, pair, x);
  }

  const Slice& slice_;
  const Head& head_;
  Range own_;
  bool writes_;  // dbias and `lost`
  LostDs lost_[2];
};

}  // namespace fmha::reference::gpu
