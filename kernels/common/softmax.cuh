// Online softmax that does not track the maximum.
//
// Weights are exp2(score * scale - offset). Any offset gives the same result as long as nothing
// overflows and the largest weight is not small, so a row keeps the maximum of its first block, and
// raises it only when the sum of a block's weights shows that it must. An ordinary block then costs
// no maximum, no shuffle and no rescaling of the output.
//
// 8-bit weights have little range, so there the maximum gets the weight 2^top_log2 instead of 1. A
// lane packs them as they lie: those of columns 2 t, 2 t + 1, 2 t + 8 and 2 t + 9 share a word.
#pragma once

#include "common/fragment.cuh"
#include "target/narrow.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Of a warp's 16 rows. `scale` is positive, includes log2(e), and is the same in every call.
template <Element Type>
class Softmax {
 public:
  template <int Keys>
  using Weights = Fragment<is_narrow(Type) ? Keys / 2 : Keys>;

  FMHA_DEVICE Softmax() {
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      offset_[half] = -kInfinity;
      sum_[half] = 0;
    }
  }

  // Raises the offsets to cover a block. By itself this is only for the rows' first.
  template <int Keys>
  FMHA_DEVICE void cover(const Accumulator<Keys>& scores, float scale, float top_log2 = 0) {
    float highest[4] = {scores[0], scores[1], scores[2], scores[3]};
    FMHA_UNROLL
    for (int i = 4; i < scores.kCount; ++i) highest[i % 4] = fast_max(highest[i % 4], scores[i]);
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const int first = 2 * half;
      float score = highest[first];
      FMHA_UNROLL
      for (int i = 1; i < kRun; ++i) score = fast_max(score, highest[first + i]);
      offset_[half] = fast_max(offset_[half], lowered(row_max(score) * scale, top_log2));
    }
  }

  // Takes a block that the offsets are known to cover. Its products are rounded as the offsets
  // were, so the top weight is 1 even where that rounding is worth many powers of two.
  template <int Keys>
  FMHA_DEVICE void absorb_covered(const Accumulator<Keys>& scores, float scale,
                                  Weights<Keys>& weights) {
    add(exponentiate(scores, weights, [&](float score, int half) {
      return fused(score, scale, 0) - finite_offset(half);
    }));
  }

  // Takes any block, as an ordinary online softmax does.
  template <int Keys, int HeadDim>
  FMHA_DEVICE void absorb_raising(const Accumulator<Keys>& scores, float scale,
                                  Weights<Keys>& weights, Accumulator<HeadDim>& output,
                                  float top_log2 = 0) {
    float correction[kHalves];
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) correction[half] = offset_[half];
    cover(scores, scale, top_log2);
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
                              Weights<Keys>& weights) {
    const Sums sums = exponentiate(scores, weights, [&](float score, int half) {
      return fused(score, scale, -offset_[half]);
    });
    if (__builtin_expect(!all_lanes(is_in_range(sums)), 0)) return false;
    add(sums);
    return true;
  }

  // Normalises the output, and gives the natural log-sum-exp of the lane's rows.
  template <int HeadDim>
  FMHA_DEVICE void finish(Accumulator<HeadDim>& output, float (&lse)[kHalves],
                          float factor = 1) const {
    float inverse[kHalves];
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const float sum = row_sum(sum_[half]);
      inverse[half] = sum == 0 ? 0 : fast_inverse(sum) * factor;
      lse[half] = (offset_[half] + fast_log2(sum)) * kLn2;
    }
    output.scale_rows(inverse);
  }

  // Finite, and never falling, for whoever keeps a share of the output elsewhere.
  FMHA_DEVICE Vector<float, 2> offsets() const {
    return {{fast_max(offset_[0], -kHighest), fast_max(offset_[kHalves - 1], -kHighest)}};
  }

 private:
  static constexpr float kHighest = __FLT_MAX__;

  using Sums = Vector<float, kHalves>;  // a lane's share of the sums of one block's weights

  // A sum bounds each of its weights.
  static FMHA_DEVICE bool is_in_range(const Sums& sums) {
    constexpr float kWideLimit = 32768;  // within fp16's range
    if constexpr (is_narrow(Type)) {
      return sums[0] <= largest_of(Type) && sums[kHalves - 1] <= largest_of(Type);
    }
    return (kHalves == 1 ? sums[0] : sums[0] + sums[kHalves - 1]) <= kWideLimit;
  }

  // Where scores are so large that the difference rounds by much, that must not saturate a weight.
  static FMHA_DEVICE float lowered(float offset, float by) {
    if constexpr (!is_narrow(Type)) return offset;
    const float lower = offset - by;
    return offset - lower > by + 0x1p-6F ? fused(__builtin_fabsf(lower), 0x1p-23F, lower) : lower;
  }

  FMHA_DEVICE float finite_offset(int half) const {
    return offset_[half] == -kInfinity ? 0 : offset_[half];
  }

  FMHA_DEVICE void add(const Sums& sums) {
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) sum_[half] += sums[half];
  }

  template <int Keys, class Exponent>
  static FMHA_DEVICE Sums exponentiate(const Accumulator<Keys>& scores, Weights<Keys>& weights,
                                       Exponent exponent) {
    Sums sums{};
    FMHA_UNROLL
    for (int i = 0; i < weights.kCount; ++i) {
      const int half = scores.half_of(2 * i);
      const int first = is_narrow(Type) ? i / 2 * 8 + 2 * half : 2 * i;
      const float low = fast_exp2(exponent(scores[first], half));
      const float high = fast_exp2(exponent(scores[first + 1], half));
      sums[half] = i < kHalves ? low + high : sums[half] + (low + high);
      if constexpr (is_narrow(Type)) {
        const float third = fast_exp2(exponent(scores[first + 4], half));
        const float fourth = fast_exp2(exponent(scores[first + 5], half));
        sums[half] += third + fourth;
        weights.pairs[i] = pack_codes<Type>(low, high, third, fourth);
      } else {
        weights.pairs[i] = pack<Type>(low, high);
      }
    }
    return sums;
  }

  float offset_[kHalves];
  float sum_[kHalves];
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
