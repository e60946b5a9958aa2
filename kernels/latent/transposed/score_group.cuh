// The warpgroup that makes the transposed scores, K Q', and their weights.
#pragma once

#include "latent/results.cuh"
#include "latent/transposed/products.cuh"
#include "latent/transposed/queries.cuh"
#include "latent/transposed/softmax.cuh"

namespace fmha::kernels::latent::transposed {

template <Element Type, LatentTile Tile>
class ScoreGroup {
  using Shared = Storage<Tile>;
  using Keys = Stage<Tile>;
  using Products = Pipeline<Tile.head_dim / 32, 3, 3>;

  // The value groups get the last weights only here, so that they multiply under the softmax.
  static constexpr int kShareChunk = 12;

 public:
  FMHA_DEVICE ScoreGroup(const Params& params, Shared& shared, int warp)
      : params_(params),
        shared_(shared),
        warp_(warp),
        matrix_offset_(
            in_own_register(Keys::matrix_offset(lane_index()) + warp * Keys::offset_of(16))) {}

  FMHA_DEVICE void run() {
    shared_.tasks.for_each([&](Task& task) { take(task); });
  }

 private:
  FMHA_DEVICE void take(Task& task) {
    const DecodeJob& job = task.job;
    const QueryStrip<Tile> queries(shared_.queries(), warp_);
    queries.copy(params_, job);
    const float scale = params_.score.scale_log2 * head_scale(job);
    ColumnSoftmax softmax(shared_.softmax, warp_, scale * queries.arrange(params_.input_type));
    fence_async_proxy();
    sync_score_group();
    const Blocks unmasked{uniform(job.unmasked.first), uniform(job.unmasked.end)};
    const int first = uniform(job.steps.first);
    const int steps = count_steps(job);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const unsigned lane = own_lane();
      const auto at = shared_.key_ring.wait_full(slot_);
      Products products;
      start_scores(products, shared_.stage(at), step > 0);
      const uint32_t shown = shared_.shown[at.slot()][Keys::run_of(lane / 4)];
      hopper::wgmma_wait<1>();
      const auto scales = softmax.read_scales(lane);
      hopper::wait_for<0>(scores_);
      hide_skipped(shown);
      const int block = first + step;
      if (!unmasked.contains(block)) hide_by_band(job, block);
      Fragment<kBlockRows> weights;
      const float factor = softmax.absorb(scores_, scales, weights, lane);
      leave_weights(weights, factor, lane);
    }
    finish(task, softmax);
  }

  // Of K, and so of V.
  FMHA_DEVICE float head_scale(const DecodeJob& job) const {
    const Scales& scales = params_.scales;
    return scales.of(FMHA_SCALE_K) * scales.k.at(job.sequence.index, job.kv_head, 0);
  }

  // Of the upper of the lane's two keys.
  FMHA_DEVICE unsigned own_place() const { return warp_ * decode::kStripRows + own_lane() / 4; }

  FMHA_DEVICE void start_scores(Products& products, Keys keys, bool has_weights) {
    const auto queries = over_columns(shared_.queries());
    const auto read = [&](int n) {
      Chunk chunk;
      ldmatrix<false>(chunk.pairs, keys.address + matrix_offset_ + 32 * n);
      return chunk;
    };
    const auto widen = [](const Chunk& chunk) {
      WideChunk wide;
#pragma unroll
      for (int i = 0; i < wide.kCount; ++i)
        wide.pairs[i] = widen_half(chunk.pairs[i / 4 * 2 + i % 2], i / 2 % 2);
      return wide;
    };
    products.start(read, widen, [&](int n, const WideChunk& wide) {
      if (n == kShareChunk) shared_.weight_ring.full({}).arrive_for_warp_if(has_weights);
      hopper::wgmma_fence();
      if (n == 0) {
        hopper::wgmma<kProducts, true, false>(scores_, wide.pairs, queries.descriptor(0), false);
      } else {
        hopper::wgmma<kProducts, false, false>(scores_, wide.pairs, queries.descriptor(2 * n),
                                               true);
      }
      hopper::wgmma<kProducts, false, false>(scores_, wide.pairs + 4, queries.descriptor(2 * n + 1),
                                             true);
    });
  }

  // `shown` has the bits of the run that the lane's keys are in.
  FMHA_DEVICE void hide_skipped(uint32_t shown) {
    if (all_lanes(shown == (1 << kFedRows) - 1)) return;
    shown >>= Keys::within_run(own_place());
#pragma unroll
    for (int i = 0; i < scores_.kCount; ++i) {
      if ((shown >> Keys::within_run(8 * scores_.half_of(i)) & 1) == 0) scores_[i] = -kInfinity;
    }
  }

  FMHA_DEVICE void hide_by_band(const DecodeJob& job, int block) {
    const int key = block * kKeys + Keys::key_at(own_place());
    const Band band = job.sequence.band;
    const int lane = static_cast<int>(own_lane());
    Range ranges[2];  // of two neighbouring columns
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int query = job.row(2 * lane + i).query;
      ranges[i] = {band.first_column(query), band.end_column(query)};
    }
#pragma unroll
    for (int i = 0; i < scores_.kCount; ++i) {
      if (scores_.half_of(i) != 0) continue;
      const int giver = i / 4 * 4 + lane % 4;
      const Range visible{__shfl_sync(kWholeWarp, ranges[i % 2].first, giver),
                          __shfl_sync(kWholeWarp, ranges[i % 2].end, giver)};
      if (!visible.contains(key)) scores_[i] = -kInfinity;
      if (!visible.contains(key + Keys::key_at(8))) scores_[i + 2] = -kInfinity;
    }
  }

  // The value groups do the proxy fence, which here would wait for the products.
  FMHA_DEVICE void leave_weights(const Fragment<kBlockRows>& weights, float factor, unsigned lane) {
    const auto rows = shared_.weights().from_row(warp_ * decode::kStripRows);
    const uint32_t target = matrix_row(rows, lane, 0);
    float& kept = factor_of(shared_.factors, ColumnSoftmax::kept_column(warp_, lane));
    shared_.weight_ring.wait_empty(shared_weights_);
#pragma unroll
    for (int step = 0; step < kBlockRows / 16; ++step)
      stmatrix(target ^ step * 32, &weights.pairs[size_t{4} * step]);
    kept = factor;
    __syncwarp();
  }

  FMHA_DEVICE void finish(Task& task, const ColumnSoftmax& softmax) {
    const DecodeJob& job = task.job;
    const unsigned lane = own_lane();
    const int row = ColumnSoftmax::kept_column(warp_, lane);
    const float sink = read_sink(params_.sinks, job.row(row).head, job.split);
    const Results<Type, Tile> results(params_, job);
    float unit = head_scale(job);
    Lse lse;
    const float factor = softmax.finish(lse);
    if (params_.sinks != nullptr) unit *= join_sink(lse, sink);
    factor_of(task.final_factors, row) = results.is_narrow() ? factor : factor * unit;
    __syncwarp();
    shared_.weight_ring.full({}).arrive_for_warp();
    if (row >= job.rows || lane % 4 >= kHalves) return;
    results.store_lse(row, lse);
    if (results.is_narrow()) results.store_unit(row, unit);
  }

  const Params& params_;
  Shared& shared_;
  int warp_;
  uint32_t matrix_offset_;
  typename Shared::Slot slot_;
  Cursor<1> shared_weights_;
  Accumulator<kBlockRows> scores_;
};

}  // namespace fmha::kernels::latent::transposed
