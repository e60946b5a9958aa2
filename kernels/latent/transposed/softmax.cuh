// Online softmax down the columns of a warpgroup's transposed scores. As in common/softmax.cuh, an
// offset stays until a weight would be too large, so an ordinary block costs the warps one vote.
#pragma once

#include "latent/transposed/storage.cuh"

namespace fmha::kernels::latent::transposed {

inline constexpr int kScoreBarrier = 1;  // a named one

FMHA_DEVICE void sync_score_group() { sync_named<kGroupThreads, kScoreBarrier>(); }

// Each column is kept by a pair of lanes, which hold the same values.
class ColumnSoftmax {
  using Scores = Accumulator<kBlockRows>;
  static constexpr int kOwn = Scores::kCount / kHalves;  // a lane's columns
  static constexpr float kMostSum = 0x1p15F;             // so that each weight fits fp16

 public:
  struct Values {
    float of_columns[kOwn];

    FMHA_DEVICE float& operator[](int own) { return of_columns[own]; }
  };

  // The rows of the warp's strip of Q, for even lanes the upper of their two.
  static FMHA_DEVICE int kept_column(int warp, unsigned lane = own_lane()) {
    return static_cast<int>(warp * decode::kStripRows + lane / 4 + lane % 2 * 8);
  }

  // `scale` is the kept column's, and includes log2(e). A barrier must follow.
  FMHA_DEVICE ColumnSoftmax(SoftmaxState& state, int warp, float scale)
      : state_(state), warp_(warp) {
    state.scales[kept_place()] = fast_max(scale, kLeastScale);
    state.offsets[kept_place()] = -FLT_MAX;
  }

  FMHA_DEVICE Values read_scales(unsigned lane) const { return read(state_.scales, lane); }

  // Gives what the kept column's O must be multiplied by.
  FMHA_DEVICE float absorb(Scores& scores, Values scales, Fragment<kBlockRows>& weights,
                           unsigned lane) {
    Values offsets = read(state_.offsets, lane);
    Values added;
    const float total = exponentiate(weights, added, [&](int i, int own) {
      return fused(scores[i], scales[own], -offsets[own]);
    });
    float factor = 1;
    const bool fits = all_at<kGroupThreads>(kScoreBarrier, total <= kMostSum);
    if (__builtin_expect(!all_lanes(fits), 0)) {
      factor = cover(scores);
      offsets = read(state_.offsets, lane);
      // As the offsets were rounded, so that the top weight is 1.
      exponentiate(weights, added, [&](int i, int own) { return scores[i] - offsets[own]; });
    }
#pragma unroll
    for (int own = 0; own < kOwn; ++own) sums_[own] += added[own];
    return factor;
  }

  // Gives what normalises the kept column.
  FMHA_DEVICE float finish(Lse& lse) const {
    const float offset = state_.offsets[kept_place()];
    const float sum = reduce(sums_, [](float a, float b) { return a + b; });
    lse = {sum == 0 ? -kInfinity : offset * kLn2, fast_log2(sum) * kLn2};
    return sum == 0 ? 0 : fast_inverse(sum);
  }

 private:
  // In the state's arrays, every four of a lane's columns lie together.
  FMHA_DEVICE int kept_place() const {
    const int column = kept_column(warp_);
    return column / 16 * 16 + column / 2 % 4 * 4 + column / 8 % 2 * 2 + column % 2;
  }

  static FMHA_DEVICE Values read(const float (&array)[kBlockRows], unsigned lane) {
    const auto* own = reinterpret_cast<const Vector<float, 4>*>(array) + lane % 4;
    Values values;
#pragma unroll
    for (int first = 0; first < kOwn; first += 4) {
      const Vector<float, 4> four = own[first];
#pragma unroll
      for (int i = 0; i < 4; ++i) values[first + i] = four[i];
    }
    return values;
  }

  // Gives the sum of all the lane's weights, and in `sums` those of each column.
  template <class Exponent>
  static FMHA_DEVICE float exponentiate(Fragment<kBlockRows>& weights, Values& sums,
                                        Exponent exponent) {
    float totals[2];
#pragma unroll
    for (int own = 0; own < kOwn; own += 2) {
      float four[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) four[i] = fast_exp2(exponent(2 * own + i, own + i % 2));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        weights.pairs[own + i] = pack<kProducts>(four[size_t{2} * i], four[2 * i + 1]);
        sums[own + i] = four[i] + four[i + 2];
        totals[i] = own == 0 ? sums[i] : totals[i] + sums[own + i];
      }
    }
    return totals[0] + totals[1];
  }

  // Scales the scores, and raises every offset to its column's largest. Gives the kept column's
  // correction.
  FMHA_DEVICE float cover(Scores& scores) {
    const unsigned lane = own_lane();
    Values scales = read(state_.scales, lane);
#pragma unroll
    for (int i = 0; i < Scores::kCount; ++i)
      scores[i] = fused(scores[i], scales[Scores::own_column_of(i)], 0);
    Values tops;
#pragma unroll
    for (int own = 0; own < kOwn; ++own)
      tops[own] = fast_max(scores[own / 2 * 4 + own % 2], scores[own / 2 * 4 + own % 2 + 2]);
    Values olds = read(state_.offsets, lane);
    float& offset = state_.offsets[kept_place()];
    const float old = offset;
    const float top = fast_max(old, reduce(tops, [](float a, float b) { return fast_max(a, b); }));
    offset = top;
    sync_score_group();
    Values raised = read(state_.offsets, lane);
#pragma unroll
    for (int own = 0; own < kOwn; ++own) sums_[own] *= fast_exp2(olds[own] - raised[own]);
    return fast_exp2(old - top);
  }

  // Over all the group's lanes, for the kept column. Each exchange halves a lane's `values`.
  template <class Join>
  FMHA_DEVICE float reduce(Values values, Join join) const {
    const unsigned lane = own_lane();
#pragma unroll
    for (int half = kOwn / 2; half >= 2; half /= 2) {
      const bool is_upper = (lane & 2 * half) != 0;
#pragma unroll
      for (int i = 0; i < kOwn / 2; ++i) {
        if (i >= half) continue;
        const float low = values[i];
        const float high = values[i + half];
        values[i] = join(is_upper ? high : low, shuffle_xor(is_upper ? low : high, 2 * half));
      }
    }
    state_.of_warps[warp_][size_t{2} * lane] = values[0];
    state_.of_warps[warp_][2 * lane + 1] = values[1];
    sync_score_group();
    const auto of = [&](int warp) { return state_.of_warps[warp][kept_column(warp_)]; };
    return join(join(of(0), of(1)), join(of(2), of(3)));
  }

  SoftmaxState& state_;
  int warp_;
  Values sums_ = {};
};

}  // namespace fmha::kernels::latent::transposed
