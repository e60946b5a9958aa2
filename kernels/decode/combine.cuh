// Combines partial results: first those of a block's warps, then those of a tile's splits. A few
// small ones are combined by the last block to arrive, and others by a second launch. The order is
// fixed, so the result has the same bits on every run.
#pragma once

#include "common/partial.cuh"
#include "decode/codes.cuh"
#include "decode/job.cuh"
#include "schedule/counter.cuh"
#include "variant/sinks.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// A thread takes four columns of a row, so the block's threads form teams of one row each. In the
// second launch it may take several `Fours`, which share the work on their weights.
template <Element Type, Tile Shape, int FanIn = decode::kFanIn, int Fours = 1>
class Combine {
  static constexpr int kDim = is_sliced(Shape) ? Shape.value_dim : Shape.head_dim;
  static constexpr int kTeamColumns = kDim / Fours;  // from one of a thread's fours to the next
  static constexpr int kTeamThreads = kTeamColumns / 4;
  static constexpr int kTeams = Shape.warps * kLanes / kTeamThreads;
  static constexpr int kRowFloats = decode::partial_floats(kDim);
  static constexpr int kRowBytes = 4 * (kDim + 4);  // in shared memory
  static constexpr bool kAnyOutput = is_fp8(Type) || widens(Type, Shape);
  static constexpr bool kMayBeNarrow = is_fp8(Type) && is_sliced(Shape);
  using Own = PartialOf<4 * Fours>;

 public:
  static constexpr int kBytes = Shape.rows * kRowBytes;
  static constexpr int kSecondLaunchBytes = kTeams * kRowBytes;

  FMHA_DEVICE Combine(const decode::Params& params, const DecodeJob& job)
      : params_(params),
        job_(job),
        team_(thread() / kTeamThreads),
        column_(thread() % kTeamThreads * 4) {}

  // Every warp calls this, once the block is done with its shared memory. With `OfCodes` the
  // columns are in the order of codes.cuh.
  template <bool OfCodes, int Columns>
  static FMHA_DEVICE void leave(int warp, const Accumulator<Columns>& output,
                                const Lse (&lse)[kHalves]) {
    if constexpr (OfCodes) {
      const int first = warp * decode::kStripRows + lane_row();
      for_own_fours<Columns>([&](int even, int odd, int column) {
        if (Columns > kDim && column >= kDim) return;
        shared_at<Vector<float, 4>>(address(first + 8 * output.half_of(2 * even), column)) = {
            {output[2 * even], output[2 * odd], output[2 * even + 1], output[2 * odd + 1]}};
      });
    } else {
      leave_columns(warp, 0, output);
    }
    leave_lse(warp, lse);
  }

  // The parts of that, for warps that share a strip.
  template <int Columns>
  static FMHA_DEVICE void leave_columns(int strip, int column, const Accumulator<Columns>& output) {
    const int first = strip * decode::kStripRows + lane_row();
    FMHA_UNROLL
    for (int i = 0; i < output.kCount; i += 2) {
      shared_at<Vector<float, 2>>(
          address(first + 8 * output.half_of(i), column + lane_column() + output.column_of(i))) = {
          {output[i], output[i + 1]}};
    }
  }

  static FMHA_DEVICE void leave_lse(int strip, const Lse (&lse)[kHalves]) {
    const int first = strip * decode::kStripRows + lane_row();
    if (lane_column() != 0) return;
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half)
      shared_at<Lse>(address(first + 8 * half, kDim)) = lse[half];
  }

  // The low `strip_bits` of a warp's number say which strip it has left.
  FMHA_DEVICE void finish(int strip_bits) const {
    sync_block();
    FMHA_ROLLED
    for (int row = team_; row < job_.rows; row += kTeams) {
      const float sink = read_sink(params_.sinks, job_.row(row).head, job_.split);
      Partial own = merge_partials<Shape.warps>(Shape.warps >> strip_bits, [&](int group) {
        return from_shared((group << strip_bits) * decode::kStripRows + row, column_);
      });
      if (params_.sinks != nullptr) {
        const float share = join_sink(own.lse, sink);
        FMHA_UNROLL
        for (float& value : own.output.values) value *= share;
      }
      if (job_.splits == 1) {
        write(own, row, column_);
      } else {
        float* values = partial_row(row, job_.split);
        *reinterpret_cast<Vector<float, 4>*>(values + column_) = own.output;
        if (column_ == 0) *reinterpret_cast<Lse*>(values + kDim) = own.lse;
      }
    }
    if (job_.splits == 1 || params_.arrivals == nullptr || !is_last()) return;
    FMHA_ROLLED
    for (int row = team_; row < job_.rows; row += kTeams)
      write(merge_splits(row, 0, FanIn), row, column_);
  }

  // The second launch. A tile's runs of rows go in turns to the blocks that stand for its splits.
  // `splits` has count() positions, or what was found there.
  template <class Split, class Count>
  static FMHA_DEVICE void take_runs(const decode::Params& params, const Split* splits,
                                    Count count) {
    if (params.is_followed) let_next_kernel_start();
    wait_for_earlier_kernel();
    const Divisor& runs = params.runs_per_split;
    const int items = count() * runs.value();
    FMHA_ROLLED
    for (int item = block_index(); item < items; item += params.row_grid.blocks) {
      const DecodeJob job(params, splits[item / runs], Shape);
      if (job.splits == 1 || job.split >= job.splits) continue;
      Combine(params, job)
          .combine_runs(item % runs * job.splits + job.split, job.splits * runs.value());
    }
  }

  // A row's splits lie together, at fixed distances.
  FMHA_DEVICE float* partial_row(int row, int split) const {
    const int64_t first = int64_t{job_.first_partial} * params_.partial_rows;
    return params_.partials + (first + int64_t{row} * job_.splits + split) * kRowFloats;
  }

  // For the second launch: every `stride`th run of rows. Several teams may share a row.
  FMHA_DEVICE void combine_runs(int run, int stride) const {
    const int sharing = decode::teams_per_row(params_.most_sharing, job_.splits, FanIn);
    const int run_rows = kTeams / sharing;
    FMHA_ROLLED
    for (; run * run_rows < job_.rows; run += stride) {
      const int row = run * run_rows + team_ / sharing;
      const int member = team_ % sharing;
      Own own;
      if (row < job_.rows) own = merge_splits(row, member * FanIn, sharing * FanIn);
      if (sharing == 1) {
        if (row < job_.rows) write(own, row, column_);
        continue;
      }
      FMHA_UNROLL
      for (int four = 0; four < Fours; ++four)
        shared_at<Vector<float, 4>>(address(team_, column_ + four * kTeamColumns)) =
            four_of(own, four);
      if (column_ == 0) shared_at<Lse>(address(team_, kDim)) = own.lse;
      sync_block();
      FMHA_ROLLED
      for (int four = member; four < Fours && row < job_.rows; four += sharing) {
        const int column = column_ + four * kTeamColumns;
        write(merge_partials<kTeams>(
                  sharing, [&](int i) { return from_shared(team_ - member + i, column); }),
              row, column);
      }
      sync_block();
    }
  }

 private:
  static FMHA_DEVICE int thread() { return afresh(static_cast<int>(thread_index())); }

  static FMHA_DEVICE uint32_t address(int row, int column) {
    return shared_base() + row * kRowBytes + 4 * column;
  }

  FMHA_DEVICE Partial from_shared(int row, int column) const {
    return {shared_at<Vector<float, 4>>(address(row, column)), shared_at<Lse>(address(row, kDim))};
  }

  template <int Columns>
  static FMHA_DEVICE Vector<float, 4> four_of(const PartialOf<Columns>& own, int four) {
    const float* values = &own.output.values[size_t{4} * four];
    return {{values[0], values[1], values[2], values[3]}};
  }

  // FanIn splits from `first` on, and again at every `stride`.
  FMHA_DEVICE Own merge_splits(int row, int first, int stride) const {
    Own own;
    FMHA_ROLLED
    for (; first < job_.splits; first += stride) {
      const float* of_first = partial_row(row, first);
      const int count = job_.splits - first;
      const auto merge = [&](auto read) {
        own = merge_partials<FanIn + 1, 4 * Fours>(
            count + 1, [&](int64_t index) { return index == 0 ? own : read(index - 1); });
      };
      if (kMayBeNarrow && params_.narrow_partials) {
        Narrow parts[FanIn];  // so that no load waits for another's conversion
        FMHA_UNROLL
        for (int64_t i = 0; i < FanIn; ++i)
          parts[i] = read_narrow(of_first + smaller<int64_t>(i, count - 1) * kRowFloats);
        merge([&](int64_t index) { return parts[index].widened(); });
      } else {
        merge([&](int64_t index) { return read_wide(of_first + index * kRowFloats); });
      }
    }
    return own;
  }

  FMHA_DEVICE Own read_wide(const float* values) const {
    Own part;
    FMHA_UNROLL
    for (int64_t four = 0; four < Fours; ++four) {
      const auto stored =
          *reinterpret_cast<const Vector<float, 4>*>(values + column_ + four * kTeamColumns);
      FMHA_UNROLL
      for (int i = 0; i < 4; ++i) part.output.values[4 * four + i] = stored[i];
    }
    part.lse = *reinterpret_cast<const Lse*>(values + kDim);
    return part;
  }

  // See `narrow_partials`.
  struct Narrow {
    Vector<uint32_t, 2> fours[Fours];
    float unit;
    Lse lse;

    FMHA_DEVICE Own widened() const {
      Own part{{}, lse};
      FMHA_UNROLL
      for (int i = 0; i < 4 * Fours; ++i)
        part.output[i] = unpack<Element::kFp16>(fours[i / 4][i / 2 % 2])[i % 2] * unit;
      return part;
    }
  };

  FMHA_DEVICE Narrow read_narrow(const float* values) const {
    Narrow part{{}, values[decode::unit_place(kDim)], *reinterpret_cast<const Lse*>(values + kDim)};
    FMHA_UNROLL
    for (int four = 0; four < Fours; ++four) {
      part.fours[four] =
          reinterpret_cast<const Vector<uint32_t, 2>*>(values)[column_ / 4 + four * kTeamThreads];
    }
    return part;
  }

  FMHA_DEVICE bool is_last() const {
    return block_arrives_last(params_.arrivals[job_.first_partial], job_.splits,
                              shared_at<int>(shared_base()));
  }

  template <int Columns>
  FMHA_DEVICE void write(const PartialOf<Columns>& result, int packed_row, int column) const {
    const PackedRow row = job_.row(packed_row);
    const int64_t first = job_.offset_in(params_.o, row) + column;
    FMHA_UNROLL
    for (int four = 0; four < Columns / 4; ++four) {
      if (column + four * kTeamColumns >= params_.value_dim) break;
      Vector<float, 4> values = four_of(result, four);
      FMHA_UNROLL
      for (float& value : values.values) value *= params_.dropout.rescale;
      store_four(params_.o.data, first + int64_t{four} * kTeamColumns,
                 kAnyOutput ? params_.output_type : Type, params_.fp32_output, values);
    }
    if (column != 0 || params_.lse == nullptr) return;
    params_.lse[job_.lse_index(params_, row)] = result.lse.value();
  }

  const decode::Params& params_;
  const DecodeJob& job_;
  int team_;
  int column_;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
