// From a warp's part of Q K and dO V to its part of a record.
#pragma once

#include "portable/warp.cuh"
#include "sliced/operands.cuh"
#include "variant/dropout.cuh"
#include "variant/far_rows.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

struct alignas(16) RowStatistics {
  Lse lse;
  float delta;
};

// What lies along a record's two axes. Lives in shared memory.
template <Tile Shape>
struct RecordSides {
  RowStatistics rows[Shape.rows];
  int keys[Shape.keys];
};

// A row that does not exist has no visible score, so any will do.
template <Element Type, Tile Shape>
FMHA_DEVICE RowStatistics statistics_of(const SlicedOperands<Type, Shape>& operands, int row) {
  const sliced::BackwardParams& params = operands.params;
  const int64_t at = operands.job.lse_index(params, operands.job.row(row));
  const auto inputs = operands.inputs();
  return {whole_lse(params.lse[at], params.far_lse, at),
          params.deltas[at] * (inputs.scale(FMHA_SCALE_O) * inputs.scale(FMHA_SCALE_DO))};
}

// Calls make(record, block) for the records of an item of a round's first launch.
template <Tile Shape, class Make>
FMHA_DEVICE void for_records(const sliced::BackwardParams& params, Range round, int item,
                             Make make) {
  const int tile = round.count() - 1 - item / params.makers;
  const DecodeJob job(params, round.first + tile, Shape);
  FMHA_ROLLED
  for (int index = item % params.makers; index < job.steps.count(); index += params.makers)
    make(job, tile * params.span + index, job.steps.first + index);
}

// The warp has Rows by Columns of the scores. It writes to the planes at the start of shared
// memory.
template <Element Type, Tile Shape, int Rows, int Columns>
class RecordWriter {
  static constexpr int kBatchKeys = 32;  // of a strip, that are differentiated at a time
  using Batch = Accumulator<kBatchKeys>;
  static constexpr int kAcross = Columns / kBatchKeys;
  static constexpr int kBatches = Rows / 16 * kAcross;
  static_assert(Shape.general != 0 && Columns % kBatchKeys == 0);

 public:
  using Plane = SharedTile<Shape.rows, Shape.keys>;
  static constexpr int kPlanes = sliced::planes_of(Type);
  static constexpr int kBytes = kPlanes * Plane::kBytes;

  static FMHA_DEVICE Plane plane(int which) { return {shared_base() + which * Plane::kBytes}; }

  FMHA_DEVICE RecordWriter(const sliced::BackwardParams& params, const DecodeJob& job,
                           const RecordSides<Shape>& sides, int row, int column)
      : params_(params), job_(job), sides_(sides), row_(row), column_(column) {}

  template <class Products>
  FMHA_DEVICE void write(Products& scores, Products& dp, int block) const {
    if (params_.is_plain && are_near()) return write_plain(scores, dp, sees_all(block));
    // The batches move up through the registers, so that the features' code exists once.
    FMHA_ROLLED
    for (int batch = 0; batch < kBatches; ++batch)
      write_general(take_first(scores), take_first(dp), batch);
  }

 private:
  FMHA_DEVICE int row_of(int batch) const { return row_ + batch / kAcross * 16; }
  FMHA_DEVICE int column_of(int batch) const { return column_ + batch % kAcross * kBatchKeys; }

  FMHA_DEVICE const RowStatistics& statistics(int batch, int half) const {
    return sides_.rows[row_of(batch) + lane_row() + 8 * half];
  }

  FMHA_DEVICE ListedCoordinates<kBatchKeys> coordinates(int batch) const {
    return coordinates_of<kBatchKeys>(job_, row_of(batch),
                                      [&](int own) { return sides_.keys[column_of(batch) + own]; });
  }

  // Whether each row's Lse is a single float.
  FMHA_DEVICE bool are_near() const {
    static_assert(Rows <= kLanes);
    const Lse lse = sides_.rows[row_ + lane_index() % Rows].lse;
    return all_lanes(lse.log_sum == 0 && !is_far(lse.offset));
  }

  FMHA_DEVICE bool sees_all(int block) const {
    bool has_keys = true;
    FMHA_UNROLL
    for (int column = 0; column < Shape.keys; column += kLanes)
      has_keys &= sides_.keys[column + lane_index()] != TileKeys::kNone;
    return all_lanes(has_keys && row_ + Rows <= job_.rows &&
                     (params_.lists.count > 0 || job_.unmasked.contains(block)));
  }

  template <class Products>
  static FMHA_DEVICE Batch batch_of(Products& products, int batch) {
    Batch values;
    FMHA_UNROLL
    for (int i = 0; i < Batch::kCount; ++i) values[i] = products[batch * Batch::kCount + i];
    return values;
  }

  template <class Products>
  static FMHA_DEVICE Batch take_first(Products& products) {
    const Batch first = batch_of(products, 0);
    FMHA_UNROLL
    for (int i = Batch::kCount; i < Products::kCount; ++i)
      products[i - Batch::kCount] = products[i];
    return first;
  }

  // Nothing but the scale changes the scores.
  template <class Products>
  FMHA_DEVICE void write_plain(Products& scores, Products& dp, bool is_whole) const {
    const float scale = params_.score.scale * kLog2E;
    FMHA_UNROLL
    for (int i = 0; i < Products::kCount; ++i) {
      const RowStatistics& own = statistics(i / Batch::kCount, Batch::half_of(i));
      scores[i] = fused(scores[i], scale, own.lse.offset * -kLog2E);
      dp[i] -= own.delta;
    }
    if (!is_whole) hide_unseen(scores);
    FMHA_UNROLL
    for (int batch = 0; batch < kBatches; ++batch) {
      Batch probs = batch_of(scores, batch);
      Batch ds = batch_of(dp, batch);
      FMHA_UNROLL
      for (int i = 0; i < Batch::kCount; ++i) {
        probs[i] = fast_exp2(probs[i]);
        ds[i] *= probs[i];
      }
      write_planes(probs, ds, batch);
    }
  }

  template <class Products>
  FMHA_DEVICE void hide_unseen(Products& scores) const {
    FMHA_UNROLL
    for (int batch = 0; batch < kBatches; ++batch) {
      Batch own = batch_of(scores, batch);
      hide(own, job_.sequence.band, coordinates(batch), -kInfinity);
      FMHA_UNROLL
      for (int i = 0; i < Batch::kCount; ++i) scores[batch * Batch::kCount + i] = own[i];
    }
  }

  FMHA_DEVICE void write_general(Batch scores, Batch dp, int batch) const {
    const SlicedOperands<Type, Shape> operands{params_, job_};
    const auto where = coordinates(batch);
    const auto derivative = operands.score(scores, where);
    const auto inputs = operands.inputs();
    const float unit =
        inputs.scale(FMHA_SCALE_V) * inputs.scale(FMHA_SCALE_DO) * params_.dropout.rescale;
    const ListedDropMask<kBatchKeys> is_dropped(params_.dropout, where);
    // Takes natural scores to the kept P, and dP to dS.
    FMHA_UNROLL
    for (int i = 0; i < Batch::kCount; ++i) {
      const RowStatistics& own = statistics(batch, Batch::half_of(i));
      const float weight = fast_exp2(own.lse.normalise(scores[i]) * kLog2E);
      dp[i] = weight * fused(dp[i], is_dropped(i) ? 0 : unit, -own.delta);
      scores[i] = is_dropped(i) ? 0 : weight;
    }
    if (params_.dbias.data != nullptr)
      store_entries<Type>(params_.dbias, where, job_.sequence.band.columns, dp);
    PortableScorer<Type, Shape>{params_.score}.chain(derivative, dp);
    write_planes(scores, dp, batch);
  }

  FMHA_DEVICE void write_planes(const Batch& probs, Batch& ds, int batch) const {
    const auto write = [&](int which, const Batch& values) {
      write_strip(window(plane(which), row_of(batch), column_of(batch)), 0, round_to<Type>(values));
    };
    if constexpr (kPlanes > sliced::kExcess) write(sliced::kExcess, take_excess(ds));
    write(sliced::kProbs, probs);
    write(sliced::kDs, ds);
  }

  FMHA_DEVICE Batch take_excess(Batch& ds) const {
    constexpr float kLargest = 65504;
    Batch excess;
    bool any = false;
    FMHA_UNROLL
    for (int i = 0; i < Batch::kCount; ++i) {
      const bool overflows = __builtin_fabsf(ds[i]) > kLargest;
      excess[i] = overflows ? ds[i] * (1 / sliced::kExcessUnit) : 0;
      if (overflows) ds[i] = 0;
      any |= overflows;
    }
    if (any) params_.counters->has_excess = 1;
    return excess;
  }

  const sliced::BackwardParams& params_;
  const DecodeJob& job_;
  const RecordSides<Shape>& sides_;
  int row_;
  int column_;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
