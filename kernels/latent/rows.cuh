// A warp's 16 rows of Q or K: where they lie, and their copies.
#pragma once

#include "latent/tasks.cuh"
#include "sm90/row_copier.cuh"

namespace fmha::kernels::latent {

inline constexpr int64_t kNoRow = -int64_t{sizeof(Piece)};

// Copies a warp's rows of 16-bit values into the first 16 of `tile`, with zeros after `columns`.
// Lane r has row r's offset from `source`, or kNoRow.
template <class Part>
FMHA_DEVICE void copy_rows(Part tile, const char* source, int64_t offset, int columns) {
  const int lane = fresh_lane() & (kLanes - 1);
#pragma unroll
  for (int first = 0; first < kFedRows; first += RowCopier::kRows) {
    const int64_t own = __shfl_sync(kWholeWarp, offset, first + RowCopier::row_of(lane));
    RowCopier(lane, source + own, own >= 0 ? columns : 0).copy(tile, first, 0);
  }
}

// In bytes, or kNoRow.
FMHA_DEVICE int64_t query_offset(const Params& params, const DecodeJob& job, int row) {
  return row < job.rows ? 2 * job.offset_in(params.q, job.row(row)) : kNoRow;
}

// Gives a lane's row of each step in turn. It reads a list's entry two steps ahead, and its page
// one. What it can, it reads anew from shared memory, since a feeder has few registers.
class RowFinder {
 public:
  FMHA_DEVICE RowFinder(const Params& params, const Task& task, cache::KeyMap keys, int row)
      : params_(params), task_(task), keys_(keys), place_(task.job.steps.first * kKeys + row) {
    read_entry();
  }

  // Once before the first `take`. A branch on the lane would cost the loop its uniform registers.
  FMHA_DEVICE void look_up() {
    const KeyList& list = task_.list;
    const int key =
        !has_list() ? place_ : (place_ < params_.lists.count ? entry_ : KeyList::kNoKey);
    const bool exists = list.visible.contains(key);
    if (list.visible.count() > 0) spot_ = keys_[exists ? key : list.visible.first];
    if (!exists) spot_.row = -1;
    place_ += kKeys;
    read_entry();
  }

  // An offset in K, or kNoRow.
  FMHA_DEVICE int64_t take() {
    const decode::Source& source = params_.keys;
    const int64_t offset = params_.cache.within(spot_.entry) * source.entry + task_.first_offset +
                           int64_t{static_cast<uint32_t>(spot_.row)} * source.row;
    const bool exists = spot_.row >= 0;
    look_up();
    return exists ? offset : kNoRow;
  }

 private:
  FMHA_DEVICE bool has_list() const { return params_.lists.count != 0; }

  FMHA_DEVICE void read_entry() {
    if (has_list()) entry_ = __ldg(task_.list.entries + smaller(place_, params_.lists.count - 1));
  }

  const Params& params_;
  const Task& task_;
  cache::KeyMap keys_;
  int place_;
  int entry_ = 0;
  cache::Spot spot_ = {};
};

}  // namespace fmha::kernels::latent
