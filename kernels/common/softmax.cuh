// Online softmax that does not track the maximum.
//
// Weights are exp2(score * scale - offset). Any offset gives the same result as long as nothing
// overflows and the largest weight is not small, so a row keeps the maximum of its first block, and
// raises it only when the sum of a block's probabilities shows that it must. An ordinary block then
// costs no maximum, no shuffle and no rescaling of the output.
//
// fp8 probabilities have little range, so there a block that is covered gives its maximum the
// weight 2^top_log2 instead of 1, and `level` lowers the offset again. A lane packs them as they
// lie: those of columns 2 t, 2 t + 1, 2 t + 8 and 2 t + 9 share a word.
#pragma once

#include <cfloat>

#include "common/fragment.cuh"
#include "common/lse.hpp"
#include "target/fp8.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// A softmax rounds store(index, weight) into its probabilities, and sums the weights.
struct StoreAsIs {
  FMHA_DEVICE float operator()(int /*index*/, float weight) const { return weight; }
};

// What O is to be multiplied by, in a lane's rows. A softmax takes it for an O that is scaled
// later.
struct alignas(8) RowFactors {
  float of_halves[2] = {1, 1};

  FMHA_DEVICE void scale_rows(const float (&factors)[kHalves]) {
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) of_halves[half] *= factors[half];
  }
};

// A softmax ends with join(lse, output_factors), for terms that are no keys.
struct JoinNothing {
  FMHA_DEVICE void operator()(Lse (&/*lse*/)[kHalves], float (&/*factors*/)[kHalves]) const {}
};

// The weight of a lane's score, from exponent(index).
struct HardwareExp2 {
  template <class Exponent>
  static FMHA_DEVICE float of(int index, Exponent exponent) {
    return fast_exp2(exponent(index));
  }
};

inline constexpr float kLeastScale = 1e-36F;  // 0 would turn a hidden score into NaN

// Of a warp's 16 rows. `scale` is positive, and includes log2(e). An `Output` is an Accumulator,
// or anything else with its `scale_rows`.
//
// A bias can make a whole row's scores any finite number, which `scale` would round by much or take
// to -inf. So a `Biased` softmax also keeps the score that each offset comes from, and subtracts
// that before it scales. A row that is so far out has no usable offset, and every block covers it.
template <Element Type, bool Biased = false, bool ScalesByRow = false, class Exp2 = HardwareExp2>
class Softmax {
  static_assert(!(Biased && is_fp8(Type)));

 public:
  template <int Keys>
  using Probs = Fragment<is_fp8(Type) ? Keys / 2 : Keys>;

  Softmax() = default;

  // `units` multiply the scale in each of the lane's rows.
  FMHA_DEVICE explicit Softmax(float scale, const float* units = nullptr) {
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      scales_[ScalesByRow ? half : 0] =
          ScalesByRow ? fast_max(scale * units[half], kLeastScale) : scale;
      offset_[half] = peak_[half] = kUnseen;
      sum_[half] = 0;
    }
  }

  // Raises the offsets to cover a block. By itself this is only for the rows' first.
  template <int Keys>
  FMHA_DEVICE void cover(const Accumulator<Keys>& scores, float top_log2 = 0) {
    float highest[4] = {scores[0], scores[1], scores[2], scores[3]};
    FMHA_UNROLL
    for (int i = 4; i < scores.kCount; ++i) highest[i % 4] = fast_max(highest[i % 4], scores[i]);
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const int first = 2 * half;
      float score = highest[first];
      FMHA_UNROLL
      for (int i = 1; i < kRun; ++i) score = fast_max(score, highest[first + i]);
      score = row_max(score);
      if constexpr (Biased) {
        peak_[half] = fast_max(peak_[half], score);
        offset_[half] = __builtin_fabsf(peak_[half] * scale(half)) < kFarLse
                            ? peak_[half] * scale(half)
                            : -kInfinity;
      } else {
        offset_[half] = fast_max(offset_[half], lowered(score * scale(half), top_log2));
      }
    }
  }

  // Takes a block that the offsets are known to cover. Its products are rounded as the offsets
  // were, so the top weight is 1 even where that rounding is worth many powers of two.
  template <int Keys, class Store = StoreAsIs>
  FMHA_DEVICE void absorb_covered(const Accumulator<Keys>& scores, Probs<Keys>& probs,
                                  Store store = {}) {
    add(exponentiate(scores, probs, store, [&](float score, int half) {
      return above_offset(Biased ? score : fused(score, scale(half), 0), half);
    }));
  }

  // Takes any block, as an ordinary online softmax does.
  template <int Keys, class Output, class Store = StoreAsIs>
  FMHA_DEVICE void absorb_raising(const Accumulator<Keys>& scores, Probs<Keys>& probs,
                                  Output& output, float top_log2 = 0, Store store = {}) {
    move_offsets(output, [&] { cover(scores, top_log2); });
    absorb_covered(scores, probs, store);
  }

  // Tries a block with the offsets as they are, and takes it only if they will do. A row's first
  // visible score fails with an infinite sum. It leaves all but the lane's first `Halves` rows
  // alone. A block that `is_covered` fails only if its products may round by much.
  template <int Halves = kHalves, int Keys, class Store = StoreAsIs>
  FMHA_DEVICE bool try_absorb(const Accumulator<Keys>& scores, Probs<Keys>& probs, Store store = {},
                              bool is_covered = false) {
    const Sums sums = exponentiate<Halves>(scores, probs, store, [&](float score, int half) {
      return fused(score, scale(half), -offset_[half]);
    });
    const float size = __builtin_fabsf(offset_[0]) + __builtin_fabsf(offset_[kHalves - 1]);
    if (__builtin_expect(!all_lanes(is_covered ? size < kFarLse : is_in_range(sums)), 0))
      return false;
    add(sums);
    return true;
  }

  // Moves the offsets by whole powers of two, so that each row's probabilities so far add up to
  // between 1 and 4 times 1 / `per_sum`. What underflows from then on is small beside their mean,
  // and not just beside the largest.
  template <class Output>
  FMHA_DEVICE void level(float per_sum, Output& output) {
    float ratio[kHalves];
    bool is_level = true;
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const float sum = row_sum(sum_[half]);
      ratio[half] = sum > 0 ? sum * per_sum : 2;
      is_level &= ratio[half] >= 1 && ratio[half] < 4;
    }
    if (all_lanes(is_level)) return;
    move_offsets(output, [&] {
      FMHA_UNROLL
      for (int half = 0; half < kHalves; ++half) {
        const int exponent = static_cast<int>(float_bits(ratio[half] * (2.0F / 3)) >> 23) - 127;
        offset_[half] += static_cast<float>(exponent);
      }
    });
  }

  // Normalises the output, and gives the log-sum-exp of the lane's rows.
  template <class Output, class Join = JoinNothing>
  FMHA_DEVICE void finish(Output& output, Lse (&lse)[kHalves], float factor = 1,
                          Join join = {}) const {
    float inverse[kHalves];
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const float sum = row_sum(sum_[half]);
      inverse[half] = sum == 0 ? 0 : fast_inverse(sum) * factor;
      const float offset = origin(half) * (Biased ? scale(half) * kLn2 : kLn2);
      lse[half] = {sum == 0 ? -kInfinity : offset, fast_log2(sum) * kLn2};
    }
    join(lse, inverse);
    output.scale_rows(inverse);
  }

 protected:
  using Sums = Vector<float, kHalves>;  // a lane's share of the sums of one block's probabilities

  // The offset of a row that has seen nothing. A finite one lets hidden scores pass as weights of
  // 0.
  static constexpr float kUnseen = Biased ? -kInfinity : -FLT_MAX;

  // A sum bounds each of its probabilities. In bf16 they get half of fp32's range, and V the rest.
  static FMHA_DEVICE bool is_in_range(const Sums& sums) {
    constexpr float kWideLimit = Type == Element::kBf16 ? 0x1p64F : 0x1p15F;
    if constexpr (is_fp8(Type)) {
      return sums[0] <= largest_of(Type) && sums[kHalves - 1] <= largest_of(Type);
    }
    return (kHalves == 1 ? sums[0] : sums[0] + sums[kHalves - 1]) <= kWideLimit;
  }

  // Where scores are so large that the difference rounds by much, that must not saturate a weight.
  static FMHA_DEVICE float lowered(float offset, float by) {
    if constexpr (!is_fp8(Type)) return offset;
    const float lower = offset - by;
    return offset - lower > by + 0x1p-6F ? fused(__builtin_fabsf(lower), 0x1p-23F, lower) : lower;
  }

  FMHA_DEVICE float scale(int half) const { return scales_[ScalesByRow ? half : 0]; }
  FMHA_DEVICE float origin(int half) const { return Biased ? peak_[half] : offset_[half]; }

  // In powers of two, for a `value` in the origin's unit.
  FMHA_DEVICE float above_offset(float value, int half) const {
    if constexpr (!Biased) return value - offset_[half];
    return (value - (peak_[half] == kUnseen ? 0 : peak_[half])) * scale(half);
  }

  // Calls `move`, and rescales what was summed under the old offsets.
  template <class Output, class Move>
  FMHA_DEVICE void move_offsets(Output& output, Move move) {
    float correction[kHalves];
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) correction[half] = origin(half);
    move();
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      correction[half] = fast_exp2(above_offset(correction[half], half));
      sum_[half] *= correction[half];
    }
    output.scale_rows(correction);
  }

  FMHA_DEVICE void add(const Sums& sums) {
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) sum_[half] += sums[half];
  }

  // Of the scores whose probabilities share it.
  static FMHA_DEVICE constexpr int first_of_word(int word) {
    return is_fp8(Type) ? word / 2 * 8 + word % 2 * 2 : 2 * word;
  }

  template <int Halves = kHalves, int Keys, class Store, class Exponent>
  static FMHA_DEVICE Sums exponentiate(const Accumulator<Keys>& scores, Probs<Keys>& probs,
                                       Store store, Exponent exponent) {
    Sums sums{};
    FMHA_UNROLL
    for (int i = 0; i < probs.kCount; ++i) {
      const int half = scores.half_of(2 * i);
      if (half >= Halves) continue;
      const int first = first_of_word(i);
      const auto exponent_at = [&](int index) { return exponent(scores[index], half); };
      const float low = Exp2::of(first, exponent_at);
      const float high = Exp2::of(first + 1, exponent_at);
      sums[half] = i < kHalves ? low + high : sums[half] + (low + high);
      if constexpr (is_fp8(Type)) {
        const float third = Exp2::of(first + 4, exponent_at);
        const float fourth = Exp2::of(first + 5, exponent_at);
        sums[half] += third + fourth;
        probs.pairs[i] = pack_codes<Type>(store(first, low), store(first + 1, high),
                                          store(first + 4, third), store(first + 5, fourth));
      } else {
        probs.pairs[i] = pack<Type>(store(first, low), store(first + 1, high));
      }
    }
    return sums;
  }

  float scales_[ScalesByRow ? kHalves : 1];
  float offset_[kHalves];
  float peak_[kHalves];  // `Biased` only
  float sum_[kHalves];
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
