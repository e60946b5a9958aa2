// A feeder copies its 16 rows of each block of keys: at once where they lie together, and otherwise
// one by one.
#pragma once

#include "latent/rows.cuh"
#include "latent/transposed/storage.cuh"

namespace fmha::kernels::latent::transposed {

template <LatentTile Tile>
class Loader {
  using Shared = Storage<Tile>;
  static constexpr int kRowBytes = Stage<Tile>::kRowBytes;
  static constexpr uint32_t kAllRows = (1 << kFedRows) - 1;

 public:
  FMHA_DEVICE Loader(const Params& params, Shared& shared, int warp)
      : params_(params), shared_(shared), warp_(warp) {}

  FMHA_DEVICE void run() {
    if (params_.dim < kRowBytes) {
#pragma unroll 1
      for (uint32_t slot = 0; slot < Shared::kStages; ++slot) clear(run_in({slot}), kAllRows);
    }
    shared_.tasks.find_each(params_, warp_, [&](const Task& task) { take(task); });
  }

 private:
  FMHA_DEVICE void take(const Task& task) {
    const DecodeJob& job = task.job;
    const int row = warp_ * kFedRows + lane_index() % kFedRows;
    RowFinder finder(params_, task, cache::KeyMap(params_.cache, job.sequence.index, {}), row);
    finder.look_up();
    prefetch_query(query_offset(params_, job, row));
#pragma unroll 1
    for (int steps = count_steps(job); steps > 0; --steps) load(finder.take());
  }

  // For the score group, which may still be at the last task. Two lanes have each row.
  FMHA_DEVICE void prefetch_query(int64_t offset) const {
    constexpr int kLine = 128;
    const char* const row = reinterpret_cast<const char*>(params_.q.data) + offset;
#pragma unroll
    for (int first = 0; first < 2 * kRowBytes; first += 2 * kLine) {
      const int byte = first + lane_index() / kFedRows * kLine;
      if (offset >= 0 && byte < 2 * params_.dim) prefetch_line(row + byte);
    }
  }

  FMHA_DEVICE void load(int64_t offset) {
    const int lane = static_cast<int>(own_lane());
    const uint32_t shown = __ballot_sync(kWholeWarp, offset >= 0) & kAllRows;
    const int64_t first = __shfl_sync(kWholeWarp, offset, 0);
    const bool is_run = all_lanes(offset == first + int64_t{kRowBytes} * (lane % kFedRows)) &&
                        shown == kAllRows && params_.dim == kRowBytes;
    const auto at = shared_.key_ring.wait_empty(slot_);
    const Barrier full = shared_.key_ring.full(at);
    shared_.shown[at.slot()][warp_] = static_cast<uint16_t>(shown);
    if (shown != kAllRows) clear(run_in(at), shown ^ kAllRows);
    __syncwarp();
    if (elect_one()) full.expect(__popc(static_cast<int>(shown)) * params_.dim);
    __syncwarp();
    if (lane < (is_run ? 1 : kFedRows) && offset >= 0) {
      load_bytes(run_in(at) + lane * kRowBytes, params_.keys.data + offset,
                 is_run ? kFedRows * kRowBytes : params_.dim, full, l2_policy(params_.evict_first));
    }
    __syncwarp();
  }

  // What no copy fills gets a weight of 0, and must not be NaN. `rows` has a bit for each.
  static FMHA_DEVICE void clear(uint32_t run, uint32_t rows) {
#pragma unroll 1
    for (unsigned byte = own_lane() * sizeof(Piece); byte < kFedRows * kRowBytes;
         byte += kLanes * sizeof(Piece)) {
      if ((rows >> byte / kRowBytes & 1) != 0) shared_at<Piece>(run + byte) = {};
    }
    __syncwarp();
    fence_async_proxy();
  }

  FMHA_DEVICE uint32_t run_in(typename Shared::Slot at) const {
    return shared_.stage(at).address + warp_ * Stage<Tile>::kRunBytes;
  }

  const Params& params_;
  Shared& shared_;
  int warp_;
  typename Shared::Slot slot_;
};

}  // namespace fmha::kernels::latent::transposed
