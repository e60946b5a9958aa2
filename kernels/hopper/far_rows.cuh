// The 16-bit backward's use of variant/far_rows.cuh.
#pragma once

#include "hopper/patches.cuh"
#include "hopper/queue.cuh"
#include "hopper/scoring.cuh"
#include "variant/far_rows.cuh"

namespace fmha::kernels::hopper {

FMHA_DEVICE Rows rows_of(const RowPointer& tensor, int batch, int head, int first, int count,
                         int columns) {
  return {tensor.data + batch * tensor.batch + head * tensor.head + first * tensor.row, tensor.row,
          count, columns};
}

// For a warp's 16 rows from `row` on. Writes their `far_lse`, and if that matters to any, marks the
// gate and says so.
template <Element Type, auto Tile>
FMHA_DEVICE bool note_far_rows(const BackwardParams& params, const Work& work, int row,
                               float (&given)[2]) {
  const auto score = [&](Accumulator<16>& scores, int key) {
    const HopperScorer<Type, Tile> scorer{params.score};
    const auto locate = [&] { return coordinates_of<false>(work, {work.head, row, key}); };
    scorer.adjust(scores, locate);
    scores.scale_by(scorer.to_natural());
    if constexpr (Tile.masked != 0) Sight::of<16>(params, work, false, locate).apply(scores);
  };
  const Band& band = work.band;
  Lse again[2];
  const bool matters = sum_far_rows<Type, Tile.head_dim>(
      rows_of(params.q_rows, work.batch, work.head, work.queries.first, band.rows, params.head_dim),
      rows_of(params.k_rows, work.batch, work.kv_head, work.keys.first, band.columns,
              params.head_dim),
      rows_of(params.d_o_rows, work.batch, work.head, work.queries.first, band.rows,
              params.value_dim),
      band, row, score, params.sinks, work.head, given, again);
  const int lane = afresh(lane_index());
  const int own_row = row + lane / 4 + lane % 4 * 8;
  if (lane % 4 < 2 && own_row < band.rows) {
    params.far_lse[first_lse(params, work, work.head) + own_row] =
        lane % 4 == 0 ? again[0] : again[1];
  }
  if (matters) mark_far(params.list, work);
  return matters;
}

// For adjusted scores, which `unit` takes to natural ones. read(row) gives the `again` of one of
// their queries. Registers are few, so each lane reads one of every 32 and hands it round.
template <bool Transposed, int Columns, class Read>
FMHA_DEVICE void renormalise_by(Accumulator<Columns>& scores, float unit, Read read) {
  using Scores = Accumulator<Columns>;
  constexpr int kValues =  // of a read
      Transposed ? smaller(Accumulator<kLanes>::kCount, Scores::kCount) : Scores::kCount;
  const int lane = fresh_lane();
#pragma unroll
  for (int first = 0; first < Scores::kCount; first += kValues) {
    const Lse own = read(first / kValues * kLanes + lane);
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const int owner =
          Transposed ? lane % 4 * 2 + Scores::column_of(i) : lane / 4 + 8 * Scores::half_of(i);
      const Lse again{__shfl_sync(kWholeWarp, own.offset, owner),
                      __shfl_sync(kWholeWarp, own.log_sum, owner)};
      scores[first + i] = renormalise(scores[first + i], unit, again);
    }
  }
}

// The same for a work's queries from `row` on.
template <bool Transposed, bool InPatches = false, int Columns>
FMHA_DEVICE void renormalise_rows(Accumulator<Columns>& scores, const BackwardParams& params,
                                  float unit, const Work& work, int head, int row) {
  renormalise_by<Transposed>(scores, unit, [&](int further) {
    Lse again{0, 0};
    const auto* const source = params.far_lse + first_lse(params, work, head) +
                               row_at<InPatches>(params, work, row + further);
    load_if(row + further < work.band.rows, again.offset, again.log_sum, source);
    return again;
  });
}

}  // namespace fmha::kernels::hopper
