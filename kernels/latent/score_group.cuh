// The warpgroup that makes the scores and their weights, and the last 128 columns of O.
#pragma once

#include "hopper/wgmma.cuh"
#include "latent/output.cuh"

namespace fmha::kernels::latent {

template <Element Type, LatentTile Tile>
class ScoreGroup {
  using Shared = Storage<Tile>;
  using RightSlot = typename Shared::RightSlot;
  static constexpr bool kOwnValues = Tile.own_values != 0;
  static constexpr int kColumns = kValueDim - kLeftColumns;
  static constexpr int kLeftSteps = kLeftColumns / 16;
  static constexpr int kSteps = Tile.head_dim / 16;

 public:
  FMHA_DEVICE ScoreGroup(const Params& params, Shared& shared, int warp)
      : params_(params), shared_(shared), warp_(warp) {}

  FMHA_DEVICE void run() {
    shared_.tasks.for_each([&](Task& task) { take(task); });
  }

 private:
  FMHA_DEVICE void take(Task& task) {
    const DecodeJob& job = task.job;
    const Blocks unmasked{uniform(job.unmasked.first), uniform(job.unmasked.end)};
    int block = uniform(job.steps.first);
    int steps = count_steps(job);
    take_queries();
    Softmax<Type> softmax(params_.score.scale_log2);
    output_ = {};
    score([](int /*step*/) {});
#pragma unroll 1
    while (true) {
      if (!unmasked.contains(block)) hide_by_band(job, block);
      if constexpr (Tile.gathers != 0) hide_skipped();
      factors_ = {};
      if (!softmax.try_absorb(scores_, weights_)) {
        softmax.absorb_raising(scores_, weights_, factors_);
        output_.scale_rows(factors_.of_halves);
      }
      if (--steps == 0) break;
      ++block;
      take_step();
    }
    finish(task, softmax);
  }

  // Q's left part stays in registers.
  FMHA_DEVICE void take_queries() {
    const int row = warp_ * decode::kStripRows;
    const auto left = shared_.left_ring.wait_full(left_);
    const auto right = shared_.right_ring.wait_full(right_);
    queries_ = read_rows<kLeftColumns>(shared_.left(left).from_row(row));
#pragma unroll
    for (int panel = 0; panel < Shared::Right::kPanels; ++panel) {
      write_rows<0, kPanelColumns>(
          shared_.queries().panel(panel).from_row(row),
          read_rows<kPanelColumns>(shared_.right(right).panel(panel).from_row(row)));
    }
    fence_async_proxy();
    sync_named<kGroupThreads, kQueryBarrier>();
    Shared::release(shared_.left_ring, left);
    Shared::release(shared_.right_ring, right);
  }

  // Makes the next block's scores, and calls between(step) before each step of their depth.
  template <class Between>
  FMHA_DEVICE void score(Between between) {
    const auto left = shared_.left_ring.wait_full(left_);
    const auto left_keys = over_columns(shared_.left(left));
    hopper::wgmma_fence();
    hopper::issue_step<Type, true>(scores_, queries_, left_keys, 0, false);
#pragma unroll
    for (int step = 1; step < kSteps; ++step) {
      between(step);
      if (step == kLeftSteps) {
        keys_ = shared_.right_ring.wait_full(right_);
        hopper::wgmma_fence();
      }
      if (step < kLeftSteps) {
        hopper::issue_step<Type, false>(scores_, queries_, left_keys, step, true);
      } else {
        hopper::issue_step<Type, false>(scores_, over_columns(shared_.queries()),
                                        over_columns(shared_.right(keys_)), step - kLeftSteps,
                                        true);
      }
    }
    hopper::wgmma_commit();
    if constexpr (Tile.gathers != 0) shown_ = shared_.shown[keys_.slot()];
    hopper::wait_for<0>(scores_, output_);
    if constexpr (kOwnValues) {
      Shared::release(shared_.left_ring, left);
      Shared::release(shared_.right_ring, keys_);
    }
  }

  // Ends the last block under the next one's scores. The value group's product is held back, so
  // that it runs under the softmax.
  FMHA_DEVICE void take_step() {
    constexpr int kFreeStep = 8;  // enough to keep the tensor cores busy while it waits
    constexpr int kShareStep = 12;
    const RightSlot values = issue_output();
    score([&](int step) {
      if (step == kFreeStep) {
        hopper::wgmma_commit();
        wait_for_output<1>(values);
      } else if (step == kShareStep) {
        share_weights();
      } else if (step == kSteps - 1) {
        cue();
        if (!kOwnValues) return;
      } else {
        return;
      }
      hopper::wgmma_fence();
    });
  }

  FMHA_DEVICE void hide_by_band(const DecodeJob& job, int block) {
    const int row = first_row_of<Tile>(warp_) + lane_row(fresh_lane());
    hide_in_rows(
        scores_, job.sequence.band, [&](int half) { return job.row(row + 8 * half).query; },
        block * kKeys, -kInfinity);
  }

  FMHA_DEVICE void hide_skipped() {
    if (all_lanes(shown_ == ~uint64_t{0})) return;
    const uint64_t own = shown_ >> lane_column(afresh(lane_index()));
#pragma unroll
    for (int i = 0; i < scores_.kCount; ++i) {
      if ((own >> scores_.column_of(i) & 1) == 0) scores_[i] = -kInfinity;
    }
  }

  FMHA_DEVICE RightSlot issue_output() {
    const RightSlot values = kOwnValues ? shared_.right_ring.wait_full(right_) : keys_;
    hopper::issue_sum<Type>(output_, weights_, over_rows(shared_.right(values)), true);
    return values;
  }

  template <int Pending>
  FMHA_DEVICE void wait_for_output(RightSlot values) {
    hopper::wait_for<Pending>(output_);
    Shared::release(shared_.right_ring, values);
  }

  // The value group does the proxy fence, which here would wait for the products.
  FMHA_DEVICE void share_weights() {
    const auto at = shared_.weight_ring.wait_empty(shared_weights_);
    const auto rows = shared_.weights().from_row(warp_ * decode::kStripRows);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step)
      stmatrix(matrix_row(rows, lane_index(), step), &weights_.pairs[size_t{4} * step]);
    shared_.factors[own_factors()] = factors_;
    shared_.weight_ring.full(at).arrive();
  }

  FMHA_DEVICE void cue() {
    if constexpr (kOwnValues) shared_.left_ring.wait_full(left_);
    arrive_named<2 * kGroupThreads, kCueBarrier>();
  }

  FMHA_DEVICE void finish(Task& task, const Softmax<Type>& softmax) {
    const DecodeJob& job = task.job;
    const RightSlot values = issue_output();
    const int row = first_row_of<Tile>(warp_) + lane_row(fresh_lane());
    const RowSinks sinks(params_.sinks, job.split,
                         [&](int half) { return job.row(row + 8 * half).head; });
    RowFactors factors;
    Lse lse[kHalves];
    softmax.finish(factors, lse, 1, sinks);
    task.final_factors[own_factors()] = factors;
    wait_for_output<0>(values);
    share_weights();
    cue();
    output_.scale_rows(factors.of_halves);
    const OutputRows<Type, Tile> rows(params_, job, warp_, shared_.queries().panel(0));
    rows.store(kLeftColumns, output_);
    rows.store_lse(lse);
  }

  const Params& params_;
  Shared& shared_;
  int warp_;
  typename Shared::LeftSlot left_;
  RightSlot right_;
  RightSlot keys_;  // of the last scores
  Cursor<1> shared_weights_;
  uint64_t shown_ = 0;
  RowFactors factors_;
  Fragment<kLeftColumns> queries_;
  Accumulator<kKeys> scores_;
  Fragment<kKeys> weights_;
  Accumulator<kColumns> output_;
};

}  // namespace fmha::kernels::latent
