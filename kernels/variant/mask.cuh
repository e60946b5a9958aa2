// A mask, applied to a warp's scores.
#pragma once

#include "variant/coordinates.cuh"
#include "variant/mask.hpp"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// How many of a lane's columns lie left of `column`; negative for one left of 0.
FMHA_DEVICE int count_own_columns(int column, int lane) {
  const int offset = column - lane_column(lane);
  return ((offset & -4 * kRun) >> 2) + smaller(offset & (4 * kRun - 1), kRun);
}

// A bit for each of those, among this lane's first 32.
FMHA_DEVICE uint32_t own_columns_before(int column) {
  return low_bits(larger(count_own_columns(column, lane_index()), 0));
}

// A bit for each of the lane's columns in a range, where the warp's first is `column`.
FMHA_DEVICE uint32_t own_columns_in(Range range, int column) {
  return own_columns_before(range.end - column) & ~own_columns_before(range.first - column);
}

// For each of the lane's rows, a bit for each of its columns that the row sees.
using Visible = Vector<uint32_t, kHalves>;

// Testing bits costs about one instruction a score, where comparing columns costs three.
template <int Columns>
FMHA_DEVICE void hide(Accumulator<Columns>& scores, const Visible& visible, float hidden) {
  static_assert(Columns <= 128, "a lane's columns must fit one word of bits");
  FMHA_UNROLL
  for (int half = 0; half < kHalves; ++half) {
    FMHA_UNROLL
    for (int own = 0; own < Columns / 4; ++own) {
      if ((visible[half] & (1U << own)) == 0)
        scores[own / kRun * 4 + 2 * half + own % kRun] = hidden;
    }
  }
}

// Replaces what the band hides in the warp's scores, which start at `column`. row_of(half) gives
// the lane's rows.
template <int Columns, class RowOf>
FMHA_DEVICE void hide_in_rows(Accumulator<Columns>& scores, const Band& band, RowOf row_of,
                              int column, float hidden) {
  Visible visible;
  FMHA_UNROLL
  for (int half = 0; half < kHalves; ++half) {
    const int row = row_of(half);
    visible[half] = own_columns_in({band.first_column(row), band.end_column(row)}, column) &
                    -static_cast<uint32_t>(row < band.rows);
  }
  hide(scores, visible, hidden);
}

// For scores that start at (row, column).
template <int Columns>
FMHA_DEVICE void hide(Accumulator<Columns>& scores, const Band& band, int row, int column,
                      float hidden) {
  hide_in_rows(
      scores, band, [&](int half) { return row + lane_row() + 8 * half; }, column, hidden);
}

// The same where rows are not neighbours.
template <int Columns>
FMHA_DEVICE void hide(Accumulator<Columns>& scores, const Band& band,
                      const PackedCoordinates& where, float hidden) {
  for_own_anchors<Columns>(where, lane_index(), [&](Cell anchor, auto for_scores) {
    for_scores([&](int i, int down, int across) {
      if (!band.sees(anchor.query + down, anchor.key + across)) scores[i] = hidden;
    });
  });
}

// The same where columns are not neighbours either.
template <int Columns>
FMHA_DEVICE void hide(Accumulator<Columns>& scores, const Band& band,
                      const ListedCoordinates<Columns>& where, float hidden) {
  // With one comparison for each score, ptxas makes no branches.
  Range seen[kHalves];
  FMHA_UNROLL
  for (int half = 0; half < kHalves; ++half) {
    const int query = where.rows[half].query;
    seen[half] = {band.first_column(query), query < band.rows ? band.end_column(query) : 0};
  }
  FMHA_UNROLL
  for (int i = 0; i < scores.kCount; ++i) {
    const Range own = seen[scores.half_of(i)];
    const unsigned place = static_cast<unsigned>(where.anchor(i).key) - own.first;
    scores[i] = place < static_cast<unsigned>(own.count()) ? scores[i] : hidden;
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
