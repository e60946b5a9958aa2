// Loads keys one by one, by cp.async: those of a list, of small pages, or of `fp8_latent`.
#pragma once

#include "latent/feeder.cuh"
#include "latent/widener.cuh"

namespace fmha::kernels::latent {

template <LatentTile Tile>
class RowLoader {
  using Left = typename Storage<Tile>::Left;
  using Right = typename Storage<Tile>::Right;
  static constexpr bool kScaled = Tile.scaled != 0;
  static constexpr int kLeftCodes = kLeftColumns;
  static constexpr int kRightCodes = FMHA_LATENT_CODES - kLeftColumns;

 public:
  FMHA_DEVICE RowLoader(Feeder<Tile>& feeder, const Task& task)
      : feeder_(feeder), params_(feeder.params), task_(task), source_(params_.keys.data) {}

  // One part is in flight while the other is handed over. Prefetching to L2 gains 2% at best.
  FMHA_DEVICE void run() {
    RowFinder finder(params_, task_, cache::KeyMap(params_.cache, task_.job.sequence.index, {}),
                     feeder_.warp * kFedRows + lane_index() % kFedRows);
    feeder_.load_queries(task_.job);
    finder.look_up();
    int64_t offset = finder.take();
    Target<Left> left = copy_left(offset);
#pragma unroll 1
    for (int steps = count_steps(task_.job); steps > 0; --steps) {
      const Target<Right> right = copy_right(offset);
      offset = finder.take();
      hand_over<0, kLeftCodes>(left);
      if (steps > 1) {
        left = copy_left(offset);
      } else {
        commit_copies();
      }
      hand_over<kLeftColumns, kRightCodes>(right);
    }
  }

 private:
  template <int Column, int Count, class Part>
  FMHA_DEVICE void copy(Part tile, int64_t offset) const {
    if constexpr (kScaled) {
      copy_rows(landing_of<Count>(tile), source_ + Column, offset, Count / 2);
    } else {
      copy_rows(tile, source_ + Column * sizeof(uint16_t), offset, params_.dim - Column);
    }
  }

  // The scales land in the first panel.
  FMHA_DEVICE Target<Left> copy_left(int64_t offset) const {
    const Target<Left> to = feeder_.next_left();
    copy<0, kLeftCodes>(to.tile, offset);
    if constexpr (kScaled) {
      const unsigned lane = fresh_lane() & (kLanes - 1);
      copy_async(to.tile.piece(lane % kFedRows, lane / kFedRows),
                 source_ + offset + FMHA_LATENT_SCALES_OFFSET, offset >= 0);
    }
    commit_copies();
    return to;
  }

  FMHA_DEVICE Target<Right> copy_right(int64_t offset) const {
    const Target<Right> to = feeder_.next_right();
    copy<kLeftColumns, kRightCodes>(to.tile, offset);
    if constexpr (kScaled) {
      copy_rows(to.tile.panel(Right::kPanels - 1), source_ + FMHA_LATENT_ROPE_OFFSET, offset,
                kPanelColumns);
    }
    commit_copies();
    auto* const shown = reinterpret_cast<uint16_t*>(&feeder_.shared.shown[to.slot]);
    shown[feeder_.warp] = static_cast<uint16_t>(__ballot_sync(kWholeWarp, offset >= 0));
    return to;
  }

  template <int Column, int Count, class Part>
  FMHA_DEVICE void hand_over(Target<Part> to) {
    wait_for_groups<1>();
    if constexpr (kScaled) widener_.template widen<Column, Count>(to.tile);
    fence_async_proxy();
    __syncwarp();
    to.full.arrive_for_warp();
  }

  Feeder<Tile>& feeder_;
  const Params& params_;
  const Task& task_;
  const char* source_;
  Widener widener_;
};

}  // namespace fmha::kernels::latent
