// Loads runs of keys that lie together, by TMA. A warp takes the run that starts at its rows, if
// one does.
#pragma once

#include "latent/feeder.cuh"

namespace fmha::kernels::latent {

template <LatentTile Tile>
class BoxLoader {
  static constexpr int kBlocks = Storage<Tile>::kBlocks;

 public:
  FMHA_DEVICE BoxLoader(Feeder<Tile>& feeder, const Task& task)
      : feeder_(feeder), params_(feeder.params), job_(task.job) {}

  // A V of its own fills each ring in the order of use, so its left part trails K by a step.
  FMHA_DEVICE void run() const {
    const Sequence& sequence = job_.sequence;
    const cache::KeyMap keys(params_.cache, sequence.index, {sequence.batch, sequence.first_key});
    const int count = uniform(sequence.band.columns);
    const int head = uniform(job_.kv_head);
    int key = uniform(job_.steps.first) * kKeys + feeder_.warp * kFedRows;
    const auto look_up = [&] { return key < count ? keys[key] : cache::Spot{}; };
    cache::Spot spot = look_up();
    feeder_.load_queries(job_);
    Origin trailing{};
    const int steps = count_steps(job_);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      // To the maps each run is a sequence of its own, so what follows the last key reads as zeros.
      const int rows = smaller(larger(count - key, 0), params_.run_rows);
      const int first = params_.cache.within(spot.entry) * params_.entry_rows + spot.row;
      const Origin at{0, head, uniform(first) + rows, kRaggedRows - rows};
      key += kKeys;
      spot = look_up();
      load(feeder_.next_left(), params_.key_map, at, 0);
      load(feeder_.next_right(), params_.key_map, at, kLeftColumns);
      if constexpr (Tile.own_values != 0) {
        if (step > 0) load(feeder_.next_left(), params_.value_map, trailing, 0);
        load(feeder_.next_right(), params_.value_map, at, kLeftColumns);
        trailing = at;
      }
    }
    if constexpr (Tile.own_values != 0) load(feeder_.next_left(), params_.value_map, trailing, 0);
  }

 private:
  // The blocks of a cluster take the panels in turns.
  template <class Part>
  FMHA_DEVICE void load(Target<Part> to, const TensorMap& map, Origin at, int column) const {
    const bool has_run = (feeder_.warp * kFedRows & (params_.run_rows - 1)) == 0;
    at.column = column;
    if (!elect_one()) return;
    if (!has_run) return to.full.arrive();
    to.full.expect(Part::kPanels * Part::kRowBytes * params_.run_rows);
    if constexpr (kBlocks == 1) {
      load_box(to.tile, map, at, to.full, l2_policy(params_.evict_first));
    } else {
#pragma unroll 1
      for (int panel = cluster_rank(); panel < Part::kPanels; panel += kBlocks) {
        multicast_tensor(to.tile.panel(panel).address, map.descriptor,
                         at.corner_in(map, column + panel * kPanelColumns), to.full,
                         (1 << kBlocks) - 1);
      }
    }
  }

  Feeder<Tile>& feeder_;
  const Params& params_;
  const DecodeJob& job_;
};

}  // namespace fmha::kernels::latent
