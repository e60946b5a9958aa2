// A block's jobs. One warp finds them, one ahead, and posts them in shared memory.
#pragma once

#include "common/softmax.cuh"
#include "decode/combine.cuh"
#include "latent/dealer.cuh"
#include "sm90/sync.cuh"

namespace fmha::kernels::latent {

inline constexpr int kGroupWarps = kGroupThreads / kLanes;

// Of two rows each.
using Factors = RowFactors[kBlockRows / kHalves];

struct Task {
  DecodeJob job;         // of no rows after the last. It takes all its `steps`
  KeyList list;          // without lists it has only the keys that exist
  int64_t first_offset;  // in K: of the head, and without a cache of the sequence
  Factors final_factors;
};

// As the decode kernel's job and combine know it.
FMHA_HOST_DEVICE constexpr portable::Tile shape_of(LatentTile tile) {
  return {.rows = tile.rows, .keys = kKeys, .warps = kCombineWarps, .value_dim = kValueDim};
}

template <Element Type, LatentTile Tile>
using Combiner = Combine<Type, shape_of(Tile), kCombineFanIn, kCombineFours>;

// For a whole warp. A split with no keys takes one block, wholly hidden.
FMHA_DEVICE int count_steps(const DecodeJob& job) { return uniform(larger(job.steps.count(), 1)); }

// The second launch.
template <Element Type, LatentTile Tile>
FMHA_DEVICE void combine_splits(const Params& params) {
  Combiner<Type, Tile>::take_runs(params, params.splits, [&] {
    return params.deal.exists ? params.deal.partials() : params.row_grid.schedule.partials();
  });
}

template <LatentTile Tile>
class Tasks {
  using Slot = Cursor<2>;

 public:
  FMHA_DEVICE void init(int threads) {
    next_position_ = worker();
    ring_.init(1, threads);
  }

  // For the whole block, once it may read the lengths.
  FMHA_DEVICE void begin(const Params& params, void* scratch) {
    if (!params.deal.exists) return;
    if (thread_index() < 2 && keeps_records())
      params.splits[worker() + thread_index() * params.deal.workers()] = {};
    dealer_.begin(params, worker(), scratch);
    sync_block();
  }

  // Every warp calls take(task) for each of them, by this or the next.
  template <class Take>
  FMHA_DEVICE void for_each(Take take) {
    take_each([](Slot /*at*/) {}, take);
  }

  // For the feeders.
  template <class Take>
  FMHA_DEVICE void find_each(const Params& params, int warp, Take take) {
    take_each(
        [&](Slot at) {
          if (warp == 0) post(params, at);
        },
        take);
  }

 private:
  template <class Before, class Take>
  FMHA_DEVICE void take_each(Before before, Take take) {
#pragma unroll 1
    for (Slot at;; at.next()) {
      before(at);
      ring_.wait_at(at);
      Task& task = tasks_[at.slot()];
      if (uniform(task.job.rows) == 0) return;
      take(task);
      // Anew, or ptxas keeps the barrier's address through the task, and spills it.
      ring_.empty({static_cast<uint32_t>(uniform(static_cast<int>(at.count)))}).arrive();
    }
  }

  static FMHA_DEVICE int worker() { return block_index() / (Tile.rows / kBlockRows); }
  static FMHA_DEVICE bool keeps_records() { return Tile.rows == kBlockRows || cluster_rank() == 0; }

  FMHA_DEVICE void post(const Params& params, Slot at) {
    Task& task = tasks_[at.slot()];
    ring_.empty(at).wait(at.parity() ^ 1);
    const bool is_dealt = params.deal.exists;
    bool exists = false;
#pragma unroll 1
    while (!exists) {
      schedule::Found found{};
      Blocks dealt{};
      int record = 0;
      if (!all_lanes(is_dealt ? dealer_.deal(params, worker(), found, dealt, record)
                              : find(params, found, record)))
        break;
      if (found.splits > 1 && found.split < found.splits && keeps_records())
        params.splits[record] = found;
      DecodeJob job(params, found, shape_of(Tile));
      job.steps = own_steps(job, is_dealt, dealt);
      __syncwarp();  // all lanes write, and some fields twice
      task.job = job;
      if constexpr (Tile.gathers != 0) add_list(params, task, job);
      exists = all_lanes(job.split < job.splits && job.rows > 0);
    }
    if (!exists) task.job.rows = 0;
    __syncwarp();
    ring_.full(at).arrive_for_warp();
  }

  FMHA_DEVICE bool find(const Params& params, schedule::Found& found, int& record) {
    const portable::Grid& grid = params.row_grid;
    const int position = uniform(next_position_);
    if (position >= uniform(grid.schedule.positions())) return false;
    next_position_ = position + grid.blocks;
    __syncwarp();
    found = grid.schedule.find(params.lengths, position);
    record = found.partial + found.split;
    return true;
  }

  // A split has a run of its tile's steps. An empty one lies past them.
  static FMHA_DEVICE Blocks own_steps(const DecodeJob& job, bool is_dealt, Blocks dealt) {
    const Blocks all{job.steps.first - job.split, job.steps.end};
    Blocks own = dealt;
    if (!is_dealt) {
      const int each = ceil_div(all.count(), job.splits);
      own = {all.first + job.split * each, all.first + (job.split + 1) * each};
    }
    own = own & all;
    const int past = all.first + all.count();
    return own.count() > 0 ? own : Blocks{past, past};
  }

  // The loader applies the band to a list, so its blocks need no other mask.
  static FMHA_DEVICE void add_list(const Params& params, Task& task, const DecodeJob& job) {
    const Sequence& sequence = job.sequence;
    const decode::Source& keys = params.keys;
    const int64_t own = sequence.batch * keys.entry + int64_t{sequence.first_key} * keys.row;
    task.first_offset = job.kv_head * keys.head + (params.cache.has_slots ? 0 : own);
    if (params.lists.count == 0) {
      task.list = {nullptr, 0, {0, sequence.band.columns}};
    } else {
      task.list =
          params.lists.of(sequence.view(), sequence.band, job.kv_head, job.first_row / job.group);
      task.job.unmasked = {0, kMaxLength};
    }
  }

  Task tasks_[2];
  Ring<2> ring_;
  int next_position_;  // in the launch
  Dealer dealer_;
};

}  // namespace fmha::kernels::latent
