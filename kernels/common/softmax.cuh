// Online softmax that does not track the maximum.
//
// Weights are exp2(score * scale - offset). Any offset gives the same result as long as nothing
// overflows and the largest weight is not small, so a row keeps the maximum of its first block, and
// raises it only when the sum of a block's weights shows that it must. An ordinary block then costs
// no maximum, no shuffle and no rescaling of the output.
#pragma once

#include "common/fragment.cuh"

namespace fmha::kernels {

template <Element Type>
class Softmax {
 public:
  // Begins new rows at their first block. `scale` is positive and includes log2(e).
  template <int Keys>
  FMHA_DEVICE Softmax(const Accumulator<Keys>& scores, float scale) : scale_(scale) {
    raise_offsets(scores);
  }

  // Takes a block that the offsets are known to cover.
  template <int Keys>
  FMHA_DEVICE void absorb_covered(const Accumulator<Keys>& scores, Fragment<Keys>& weights) {
    const float offset[2] = {finite_offset(0), finite_offset(1)};
    add(exponentiate(scores, offset, weights));
  }

  // Tries a block with the offsets as they are, and redoes it with higher ones if it must. A row
  // that has seen nothing yet has the offset -inf, and so fails with an infinite or NaN sum.
  template <int Keys, int HeadDim>
  FMHA_DEVICE void absorb(const Accumulator<Keys>& scores, Fragment<Keys>& weights,
                          Accumulator<HeadDim>& output) {
    const Sums sums = exponentiate(scores, offset_, weights);
    if (__builtin_expect(__all_sync(kWholeWarp, sums.halves[0] + sums.halves[1] <= kLimit), 1)) {
      add(sums);
      return;
    }
    float correction[2] = {offset_[0], offset_[1]};
    raise_offsets(scores);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      correction[half] = fast_exp2(correction[half] - finite_offset(half));
      sum_[half] *= correction[half];
    }
    output.scale_rows(correction);
    absorb_covered(scores, weights);
  }

  // Normalises the output, and gives the natural log-sum-exp of the thread's two rows.
  template <int HeadDim>
  FMHA_DEVICE void finish(Accumulator<HeadDim>& output, float (&lse)[2]) const {
    float inverse[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = row_sum(sum_[half]);
      inverse[half] = sum == 0 ? 0 : __fdividef(1, sum);
      lse[half] = (offset_[half] + __log2f(sum)) * kLn2;
    }
    output.scale_rows(inverse);
  }

 private:
  static constexpr float kLimit = 32768;  // bounds every weight, within fp16's range

  // A thread's share of the sums of one block's weights.
  struct Sums {
    float halves[2];
  };

  FMHA_DEVICE float finite_offset(int half) const {
    return offset_[half] == -kInfinity ? 0 : offset_[half];
  }

  FMHA_DEVICE void add(const Sums& sums) {
    sum_[0] += sums.halves[0];
    sum_[1] += sums.halves[1];
  }

  template <int Keys>
  FMHA_DEVICE void raise_offsets(const Accumulator<Keys>& scores) {
    float highest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < scores.kCount; ++i) highest[i % 4] = fmaxf(highest[i % 4], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float score = row_max(fmaxf(highest[2 * half], highest[2 * half + 1]));
      offset_[half] = fmaxf(offset_[half], score * scale_);
    }
  }

  template <int Keys>
  FMHA_DEVICE Sums exponentiate(const Accumulator<Keys>& scores, const float (&offset)[2],
                                Fragment<Keys>& weights) const {
    Sums sums;
#pragma unroll
    for (int i = 0; i < weights.kCount; ++i) {
      const int half = i % 2;
      const float low = fast_exp2(fmaf(scores[2 * i], scale_, -offset[half]));
      const float high = fast_exp2(fmaf(scores[2 * i + 1], scale_, -offset[half]));
      sums.halves[half] = i < 2 ? low + high : sums.halves[half] + (low + high);
      weights.pairs[i] = pack<Type>(low, high);
    }
    return sums;
  }

  float scale_;
  float offset_[2] = {-kInfinity, -kInfinity};
  float sum_[2] = {0, 0};
};

}  // namespace fmha::kernels
