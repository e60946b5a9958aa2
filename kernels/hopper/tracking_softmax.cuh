// The fp8 softmax. Its range is so narrow that real rows outgrow their offsets in many blocks, and
// `exp2` bounds the fp8 forward. So the weights take the scores' place in fp32, and where they are
// out of range they are only scaled down.
#pragma once

#include "common/softmax.cuh"
#include "hopper/wgmma.cuh"

namespace fmha::kernels::hopper {

template <Element Type>
class TrackingSoftmax : public Softmax<Type> {
  using Base = Softmax<Type>;

 public:
  using Base::Base;

  template <int Keys>
  using Probs = typename Base::template Probs<Keys>;

  // What a warp has made of a block. Its sums count once they are accepted.
  struct Block {
    typename Base::Sums sums{};
    bool rose = true;      // an offset, to cover it
    bool is_sound = true;  // in this lane. Otherwise fp32 may have overflowed, or an offset is far
  };

  FMHA_DEVICE void accept(const Block& block) { this->add(block.sums); }

  // Where it must, an offset rises until no lane's weights sum to more than 2^top_log2.
  template <int Keys, class Output>
  FMHA_DEVICE Block absorb(Accumulator<Keys>& scores, Probs<Keys>& probs, Output& output,
                           float top_log2) {
    Block block{Base::exponentiate(
        scores, probs, [&](int i, float weight) { return scores[i] = weight; },
        [&](float score, int half) { return exponent(score, half); })};
    pin(probs);
    block.rose = !all_lanes(Base::is_in_range(block.sums));
    if (__builtin_expect(!block.rose, 1)) return block;

    float factors[kHalves];
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const float rise = fast_max(fast_log2(row_max(block.sums[half])) - top_log2, 0);
      factors[half] = move_offset(half, rise, block);
      block.sums[half] *= factors[half];
    }
    round(scores, factors, probs);
    output.scale_rows(factors);
    return block;
  }

  // The same for rows that keep rising, at half the cost of a rise: a lane's second row takes its
  // maximum under the first one's exponentials, and the first is scaled under the second one's.
  // Where the block allows, each row's weights so far then sum to 1 to 4 times `least_sum`.
  template <int Keys, class Output>
  FMHA_DEVICE Block track(Accumulator<Keys>& scores, Probs<Keys>& probs, Output& output,
                          float top_log2, float least_sum) {
    constexpr int kWords = Probs<Keys>::kCount / kHalves;  // of a row
    Block block;
    float factors[kHalves];
    bool is_level = true;
    const auto move = [&](int half, float to_cover) {
      const float to_level = rough_log2(this->sum_[half]) - rough_log2(least_sum) - kRoughness;
      const float rise = row_max(fast_max(to_cover, to_level));
      is_level &= to_cover < rise;
      factors[half] = move_offset(half, rise, block);
    };
    const auto weigh = [&](int half, int first_word, int end_word) {
#pragma unroll
      for (int word = first_word; word < end_word; ++word) {
        float* const own = &scores[Base::first_of_word(word * kHalves + half)];
        const auto at = [&](int i) { return own[i] = fast_exp2(exponent(own[i], half)); };
        const float sum = (at(0) + at(1)) + (at(4) + at(5));
        block.sums[half] = word == 0 ? sum : block.sums[half] + sum;
      }
    };

    move(1, exponent(highest_of(scores, 1), 1) - top_log2);
    weigh(0, 0, kWords * 3 / 4);
    this->offset_[0] = after(this->offset_[1], this->offset_[0]);
    weigh(0, kWords * 3 / 4, kWords);
    move(0, fast_log2(block.sums[0]) - top_log2);
    block.rose = !all_lanes(is_level);
    weigh(1, 0, kWords / 2);
    this->offset_[1] = after(factors[0], this->offset_[1]);
    weigh(1, kWords / 2, kWords);

    block.sums[0] *= factors[0];
    round(scores, {factors[0], 1}, probs);
    output.scale_rows(factors);
    return block;
  }

 private:
  static constexpr float kRoughness = 0.09F;

  FMHA_DEVICE float exponent(float score, int half) const {
    return fused(score, this->scale(half), -this->offset_[half]);
  }

  template <int Keys>
  static FMHA_DEVICE void round(Accumulator<Keys>& weights, const float (&factors)[kHalves],
                                Probs<Keys>& probs) {
#pragma unroll
    for (int i = 0; i < probs.kCount; ++i) {
      const float* const own = &weights[Base::first_of_word(i)];
      const float by = factors[i % kHalves];
      probs.pairs[i] = pack_codes<Type>(own[0] * by, own[1] * by, own[4] * by, own[5] * by);
    }
  }

  // Gives the factor for what was weighed before.
  FMHA_DEVICE float move_offset(int half, float rise, Block& block) {
    constexpr float kMostRise = 100;
    const float old = this->offset_[half];
    const bool can_move = rise < kMostRise && __builtin_fabsf(old) < kFarLse;
    block.is_sound &= can_move || rise <= 0;
    this->offset_[half] = can_move ? old + rise : old;
    const float factor = fast_exp2(old - this->offset_[half]);
    this->sum_[half] *= factor;
    return factor;
  }

  // Plus a constant, and up to kRoughness too low.
  static FMHA_DEVICE float rough_log2(float value) {
    return static_cast<float>(static_cast<int>(float_bits(value))) * 0x1p-23F;
  }

  // Of the lane's own.
  template <int Keys>
  static FMHA_DEVICE float highest_of(const Accumulator<Keys>& scores, int half) {
    float highest[2] = {scores[2 * half], scores[2 * half + 1]};
#pragma unroll
    for (int i = 4; i < scores.kCount; ++i) {
      if (scores.half_of(i) == half) highest[i % 2] = fast_max(highest[i % 2], scores[i]);
    }
    return fast_max(highest[0], highest[1]);
  }

  // Gives `value`. ptxas then starts early on `earlier`, which it would leave until it is needed.
  static FMHA_DEVICE float after(float earlier, float value) {
    return fast_max(value, fused(earlier, earlier, -kInfinity));
  }
};

}  // namespace fmha::kernels::hopper
