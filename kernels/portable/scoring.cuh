// What a general instance does to a strip of products Q K before the softmax. The strip starts at
// (row, column) of its sequence.
#pragma once

#include "common/fragment.cuh"
#include "portable/place.cuh"
#include "variant/mask.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Good to 2^-20 of its value. The hardware's, good to 2^-11, would err as much as fp16 rounds.
FMHA_DEVICE float accurate_tanh(float x) {
  const float square = x * x;
  const float series =
      fused(fused(fused(62.0F / 2835, square, -17.0F / 315), square, 2.0F / 15), square, -1.0F / 3);
  const float far = fused(fast_inverse(fast_exp2(smaller(x, 20.0F) * (2 * kLog2E)) + 1), -2, 1);
  return square < 0.09F ? fused(x * square, series, x) : far;
}

// Scales and caps. `slope` gets the cap's derivative, and is left alone where there is no cap. No
// product is left for a compiler to fuse with the bias, so that all callers round alike.
template <int Keys>
FMHA_DEVICE void scale_scores(const Params& params, float scale, Accumulator<Keys>& scores,
                              Accumulator<Keys>& slope) {
  if (params.score.inward == 0) {
    FMHA_UNROLL
    for (int i = 0; i < scores.kCount; ++i) scores[i] = fused(scores[i], scale, 0);
    return;
  }
  const float inward = scale / params.score.unit;
  FMHA_UNROLL
  for (int i = 0; i < scores.kCount; ++i) {
    const float capped = accurate_tanh(scores[i] * inward);
    scores[i] = fused(capped, params.score.unit, 0);
    slope[i] = fused(-capped, capped, 1);
  }
}

// Calls visit(index, element) for the lane's scores that lie inside a bias or its gradient.
template <int Keys, class Visit>
FMHA_DEVICE void for_own_entries(const Tensor& matrix, const Place& place, int head, int row,
                                 int column, Visit visit) {
  using Scores = Accumulator<Keys>;
  row += lane_row();
  column += lane_column();
  const Rows rows = place.queries(matrix, head, place.sequence.band.columns).from(row);
  FMHA_UNROLL
  for (int i = 0; i < Scores::kCount; ++i) {
    const int below = 8 * Scores::half_of(i);
    if (below < rows.count && Scores::column_of(i) < rows.columns - column) {
      visit(i, (rows.data + below * rows.stride + column)[Scores::column_of(i)]);
    }
  }
}

template <Element Type, int Keys>
FMHA_DEVICE void add_bias(const Params& params, const Place& place, int head, int row, int column,
                          Accumulator<Keys>& scores) {
  if (params.score.bias.data != nullptr) {
    const auto& bias = params.score.bias;
    for_own_entries<Keys>({const_cast<uint16_t*>(bias.data), bias.batch, bias.head, bias.row, 1},
                          place, head, row, column,
                          [&](int i, uint16_t own) { scores[i] += unpack<Type>(own)[0]; });
  } else if (params.score.slopes != nullptr) {
    const float slope =
        params.score.slopes[place.sequence.index * params.score.slope_stride + head];
    const int first =
        row + lane_row() +
        (params.score.alibi_shifted != 0 ? place.sequence.band.columns - place.sequence.band.rows
                                         : 0) -
        column - lane_column();
    FMHA_UNROLL
    for (int i = 0; i < scores.kCount; ++i) {
      const int distance = first + 8 * scores.half_of(i) - scores.column_of(i);
      scores[i] = fused(-slope, static_cast<float>(larger(distance, -distance)), scores[i]);
    }
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
