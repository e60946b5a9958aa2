// Online softmax that does not track the maximum.
//
// Weights are exp2(score * scale - offset). Any offset gives the same result as long as nothing
// overflows and the largest weight is not small, so a row keeps the maximum of its first block, and
// raises it only when the sum of a block's weights shows that it must. An ordinary block then costs
// no maximum, no shuffle and no rescaling of the output.
#pragma once

#include "common/fragment.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Of a warp's 16 rows. `scale` is positive, includes log2(e), and is the same in every call.
template <Element Type>
class Softmax {
 public:
  FMHA_DEVICE Softmax() {
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      offset_[half] = -kInfinity;
      sum_[half] = 0;
    }
  }

  // Raises the offsets to cover a block. By itself this is only for the rows' first.
  template <int Keys>
  FMHA_DEVICE void cover(const Accumulator<Keys>& scores, float scale) {
    float highest[4] = {scores[0], scores[1], scores[2], scores[3]};
    FMHA_UNROLL
    for (int i = 4; i < scores.kCount; ++i) highest[i % 4] = fast_max(highest[i % 4], scores[i]);
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const int first = 2 * half;
      float score = highest[first];
      FMHA_UNROLL
      for (int i = 1; i < kRun; ++i) score = fast_max(score, highest[first + i]);
      offset_[half] = fast_max(offset_[half], row_max(score) * scale);
    }
  }

  // Takes a block that the offsets are known to cover. Its products are rounded as the offsets
  // were, so the top weight is 1 even where that rounding is worth many powers of two.
  template <int Keys>
  FMHA_DEVICE void absorb_covered(const Accumulator<Keys>& scores, float scale,
                                  Fragment<Keys>& weights) {
    add(exponentiate(scores, weights, [&](float score, int half) {
      return fused(score, scale, 0) - finite_offset(half);
    }));
  }

  // Takes any block, as an ordinary online softmax does.
  template <int Keys, int HeadDim>
  FMHA_DEVICE void absorb_raising(const Accumulator<Keys>& scores, float scale,
                                  Fragment<Keys>& weights, Accumulator<HeadDim>& output) {
    float correction[kHalves];
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) correction[half] = offset_[half];
    cover(scores, scale);
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      correction[half] = fast_exp2(correction[half] - finite_offset(half));
      sum_[half] *= correction[half];
    }
    output.scale_rows(correction);
    absorb_covered(scores, scale, weights);
  }

  // Tries a block with the offsets as they are, and takes it only if they will do. A row that has
  // seen nothing yet has the offset -inf, and so fails with an infinite or NaN sum.
  template <int Keys>
  FMHA_DEVICE bool try_absorb(const Accumulator<Keys>& scores, float scale,
                              Fragment<Keys>& weights) {
    const Sums sums = exponentiate(scores, weights, [&](float score, int half) {
      return fused(score, scale, -offset_[half]);
    });
    const float both = kHalves == 1 ? sums[0] : sums[0] + sums[kHalves - 1];
    if (__builtin_expect(!all_lanes(both <= kLimit), 0)) return false;
    add(sums);
    return true;
  }

  // Normalises the output, and gives the natural log-sum-exp of the lane's rows.
  template <int HeadDim>
  FMHA_DEVICE void finish(Accumulator<HeadDim>& output, float (&lse)[kHalves]) const {
    float inverse[kHalves];
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const float sum = row_sum(sum_[half]);
      inverse[half] = sum == 0 ? 0 : fast_inverse(sum);
      lse[half] = (offset_[half] + fast_log2(sum)) * kLn2;
    }
    output.scale_rows(inverse);
  }

 private:
  static constexpr float kLimit = 32768;  // bounds every weight, within fp16's range

  using Sums = Vector<float, kHalves>;  // a lane's share of the sums of one block's weights

  FMHA_DEVICE float finite_offset(int half) const {
    return offset_[half] == -kInfinity ? 0 : offset_[half];
  }

  FMHA_DEVICE void add(const Sums& sums) {
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) sum_[half] += sums[half];
  }

  template <int Keys, class Exponent>
  static FMHA_DEVICE Sums exponentiate(const Accumulator<Keys>& scores, Fragment<Keys>& weights,
                                       Exponent exponent) {
    Sums sums{};
    FMHA_UNROLL
    for (int i = 0; i < weights.kCount; ++i) {
      const int half = scores.half_of(2 * i);
      const float low = fast_exp2(exponent(scores[2 * i], half));
      const float high = fast_exp2(exponent(scores[2 * i + 1], half));
      sums[half] = i < kHalves ? low + high : sums[half] + (low + high);
      weights.pairs[i] = pack<Type>(low, high);
    }
    return sums;
  }

  float offset_[kHalves];
  float sum_[kHalves];
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
