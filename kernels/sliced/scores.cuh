// The first launch of a round. For each of its records, a block sums Q K and dO V over slices of
// the heads, and leaves P and dS in the workspace.
#pragma once

#include "decode/ring.cuh"
#include "portable/product.cuh"
#include "sliced/record.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Element Type, Tile Shape>
class SlicedScores {
 public:
  static constexpr int kThreads = Shape.warps * kLanes;

 private:
  static constexpr int kRows = Shape.rows;
  static constexpr int kKeys = Shape.keys;
  static_assert(kRows <= kThreads && kKeys <= kThreads);
  using Left = GatheredRows<Type, kThreads, kRows, kPanelColumns>;
  using Right = GatheredRows<Type, kThreads, kKeys, kPanelColumns>;
  using OwnPart = Part<kRows, kKeys, Shape.warps>;
  using Products = Sums<OwnPart::kRows, OwnPart::kColumns>;
  using Writer = RecordWriter<Type, Shape, OwnPart::kRows, OwnPart::kColumns>;
  static constexpr int kStageBytes = Left::Target::kBytes + Right::Target::kBytes;
  static constexpr int kTileBytes = larger(Shape.stages * kStageBytes, Writer::kBytes);

 public:
  static constexpr int kSharedBytes = kTileBytes + sizeof(RecordSides<Shape>);

  static FMHA_DEVICE void run(const sliced::BackwardParams& params) {
    if (block_index() == 0 && thread_index() == 0) params.counters->gradients = {};
    const Range round = round_of<Shape>(params);
    for_own_items(params, round.count() * params.makers, [&](int item) {
      for_records<Shape>(params, round, item, [&](const DecodeJob& job, int record, int block) {
        SlicedScores(params, job, block).make(record, block);
      });
    });
  }

  // For the StageRing: the slices of Q and K, and then those of dO and V.
  FMHA_DEVICE bool has_more() const { return !of_values_ || column_ < params_.value_dim; }

  FMHA_DEVICE void start(uint32_t stage) {
    if (!of_values_ && column_ >= params_.dim) {
      aim(params_.d_o, params_.v, params_.value_dim);
      of_values_ = true;
      column_ = 0;
    }
    left_.start({stage}, column_);
    if (of_values_ && params_.v.column != 1) {
      right_.load_by_columns(right_tile(stage), column_, params_.v.column);
    } else {
      right_.start(right_tile(stage), column_);
    }
    column_ += kPanelColumns;
  }

  FMHA_DEVICE void release() {
    left_.release();
    right_.release();
  }

 private:
  FMHA_DEVICE SlicedScores(const sliced::BackwardParams& params, const DecodeJob& job, int block)
      : params_(params), job_(job), part_(warp_index()) {
    if (thread() < kKeys)
      sides().keys[thread()] = TileKeys(params.lists, job)[block * kKeys + thread()];
    sync_block();
  }

  static FMHA_DEVICE int thread() { return static_cast<int>(thread_index()); }
  FMHA_DEVICE SlicedOperands<Type, Shape> operands() const { return {params_, job_}; }

  static FMHA_DEVICE typename Right::Target right_tile(uint32_t stage) {
    return {stage + Left::Target::kBytes};
  }

  static FMHA_DEVICE RecordSides<Shape>& sides() {
    return shared_at<RecordSides<Shape>>(shared_base() + kTileBytes);
  }

  FMHA_DEVICE void aim(const Tensor& of_rows, const Tensor& of_keys, int columns) {
    const RowFormat format = operands().format(columns);
    const auto rows = operands().rows_in(of_rows, format);
    const auto keys = operands().keys_in(of_keys, format);
    left_.aim(format, [&](int row) { return rows(job_.first_row + row); });
    right_.aim(format, [&](int row) { return keys(sides().keys[row]); });
  }

  FMHA_DEVICE void make(int record, int block) {
    const int key_steps = ceil_div(params_.dim, kPanelColumns);
    const int value_steps = ceil_div(params_.value_dim, kPanelColumns);
    aim(params_.q, params_.k, params_.dim);
    StageRing<Shape.stages, kStageBytes> ring;
    ring.begin(*this);
    if (thread() < kRows) sides().rows[thread()] = statistics_of(operands(), thread());
    const auto multiply = [&](Products& sums, int steps) {
      FMHA_ROLLED
      for (int step = 0; step < steps; ++step) {
        const uint32_t stage = ring.take(*this);
        if (part_.row >= job_.rows) continue;
        add_product<Type, kPanelColumns, Sum::kOverColumns, Sum::kOverColumns>(
            sums, window(typename Left::Target{stage}, part_.row, 0),
            window(right_tile(stage), part_.column, 0));
      }
    };
    Products scores;
    Products dp;
    multiply(scores, key_steps);
    multiply(dp, value_steps);
    sync_block();
    Writer(params_, job_, sides(), part_.row, part_.column).write(scores, dp, block);
    sync_block();
    FMHA_UNROLL
    for (int which = 0; which < Writer::kPlanes; ++which)
      store<kThreads>(operands().plane(record, which), Writer::plane(which));
  }

  const sliced::BackwardParams& params_;
  const DecodeJob& job_;
  OwnPart part_;
  Left left_;
  Right right_;
  int column_ = 0;  // of the next slice
  bool of_values_ = false;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
