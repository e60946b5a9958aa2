// Works out the statistics of each unit of queries that comes in. So the sliding backward has no
// preprocess, and no block waits for another.
#pragma once

#include "hopper/sliding/backward_shared.cuh"

namespace fmha::kernels::hopper::sliding {

// A warp, with a row for each lane.
template <Element Type, SlidingTile Shape, bool OnlyKeys>
class Measurer {
  using Shared = BackwardShared<Shape, OnlyKeys>;
  using QueryTile = typename Shared::QueryTile;

 public:
  FMHA_DEVICE Measurer(const BackwardParams& params, Shared& shared, int warp)
      : params_(params), shared_(shared), first_row_(warp * kLanes) {}

  FMHA_DEVICE void run() {
    shared_.queue.for_each([&](const Run& run) {
      const Pass pass = Shared::pass_of(run);
      for_each_of(queries_of(params_, run, pass), [&](int unit) { measure(run, pass, unit); });
    });
  }

 private:
  FMHA_DEVICE Query query_at(const Run& run, Pass pass, int unit, int lane) const {
    return Query::at(params_, queries_of(params_, run, pass), unit, first_row_ + lane);
  }

  FMHA_DEVICE void measure(const Run& run, Pass pass, int unit) {
    const int lane = fresh_lane();
    const int row = first_row_ + lane;
    const Query own = query_at(run, pass, unit, lane);
    const float lse = own.exists ? __ldg(params_.lse + own.index) : -kInfinity;
    const auto slot = query_;
    Statistics& statistics = shared_.statistics[slot.slot()];
    if constexpr (OnlyKeys) {
      const float delta = own.exists ? __ldcg(params_.deltas + own.index) : 0;
      if (const Query later = query_at(run, pass, unit + 2, lane); later.exists) {
        prefetch_line(params_.lse + later.index);
        prefetch_line(params_.deltas + later.index);
      }
      shared_.query_ring.wait_empty(query_);
      statistics.deltas.of(row) = -delta;
    } else {
      const auto output = shared_.output_ring.wait_full(output_);
      write_deltas(shared_.d_o(query_.next().slot()), shared_.o(output.slot()), statistics.deltas);
      shared_.output_ring.release_after_loads(output);
      if (params_.deltas != nullptr && own.exists)
        params_.deltas[own.index] = -statistics.deltas.of(row);
    }
    const float offset = -lse * kLog2E;
    statistics.offsets.of(row) = is_far(lse) ? 0 : (is_finite(offset) ? offset : -kInfinity);
    const bool has_far = !all_lanes(!is_far(lse));
    if (lane == 0) statistics.has_far[first_row_ / kLanes] = has_far ? 1 : 0;
    if constexpr (!OnlyKeys) {
      if (__builtin_expect(has_far, 0)) sum_again(run, pass, unit);
    }
    shared_.query_ring.full(slot).arrive();
  }

  // They are the diagonal of dO O^T, which takes far fewer instructions than the sums alone.
  FMHA_DEVICE void write_deltas(QueryTile d_o, QueryTile o, RowValues<kUnit>& deltas) const {
    constexpr int kStrips = kLanes / kWarpRows;
    const int lane = fresh_lane();
    Accumulator<kWarpRows> products[kStrips] = {};
#pragma unroll
    for (int step = 0; step < Shape.value_dim / 16; ++step) {
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        const int first = first_row_ + strip * kWarpRows;
        uint32_t left[4];
        Fragment<16> right;
        ldmatrix<false>(left, matrix_row(d_o.from_row(first), lane, step));
        ldmatrix<false>(right.pairs,
                        matrix_column(o.from_row(first).panel(step / 4), step % 4, lane, 0));
        multiply_add<Type>(products[strip].values, left, right);
      }
    }
    if (lane_row(lane) / 2 != lane % 4) return;
    const bool is_odd = lane_row(lane) % 2 != 0;
#pragma unroll
    for (int i = 0; i < kStrips * kHalves; ++i) {
      const int first = i % kHalves * 6;
      const float* const pair = &products[i / kHalves].values[first];
      deltas.of(first_row_ + 8 * i + lane_row(lane)) = -(is_odd ? pair[1] : pair[0]);
    }
  }

  // Writes the far rows' `far_lse`, eight rows at a time, since those have one head.
  FMHA_DEVICE void sum_again(const Run& run, Pass pass, int unit) const {
    constexpr int kNotInRegisters = 256;  // as a head dim
#pragma unroll 1
    for (int first = 0; first < kLanes; first += 8) {
      const Query start = query_at(run, pass, unit, first);
      if (!start.exists) continue;
      const Band band = pass == kKeyPass ? run.band.transposed() : run.band;
      const auto queries = [&](const RowPointer& tensor, int columns) {
        return rows_of(tensor, run.batch, start.head, run.first_query, band.rows, columns);
      };
      const Query own = query_at(run, pass, unit, first + lane_row(fresh_lane()));
      float given[kHalves] = {own.exists ? params_.lse[own.index] : 0, 0};
      Lse* const target =
          is_far(given[0]) && lane_column() == 0 ? params_.far_lse + own.index : nullptr;
      Lse again[kHalves];
      sum_far_rows<Type, kNotInRegisters>(
          queries(params_.q_rows, params_.head_dim),
          rows_of(params_.k_rows, run.batch, start.head / params_.group, run.first_key,
                  band.columns, params_.head_dim),
          queries(params_.d_o_rows, params_.value_dim), band, start.position,
          [&](Accumulator<16>& scores, int /*key*/) { scores.scale_by(params_.scale); },
          params_.sinks, start.head, given, again);
      if (target != nullptr) *target = again[0];
    }
  }

  const BackwardParams& params_;
  Shared& shared_;
  int first_row_;
  Cursor<Shape.output_slots> output_;
  Cursor<Shared::kQuerySlots> query_;
};

}  // namespace fmha::kernels::hopper::sliding
