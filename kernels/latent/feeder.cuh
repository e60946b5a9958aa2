// The warps that find a block's jobs and fill its rings. Each takes 16 rows of Q and of every block
// of keys.
#pragma once

#include "latent/rows.cuh"
#include "latent/storage.cuh"

namespace fmha::kernels::latent {

template <LatentTile Tile>
class Feeder {
  using Shared = Storage<Tile>;

 public:
  FMHA_DEVICE Feeder(const Params& params, Shared& shared, int warp)
      : params(params), shared(shared), warp(warp) {}

  // A Loader's `run` calls load_queries, and then fills the slots of every step.
  template <class Loader>
  FMHA_DEVICE void run() {
    shared.tasks.find_each(params, warp, [&](const Task& task) { Loader(*this, task).run(); });
  }

  FMHA_DEVICE Target<typename Shared::Left> next_left() {
    const auto at = shared.left_ring.wait_empty(left_);
    return {shared.left(at).from_row(warp * kFedRows), shared.left_ring.full(at), at.slot()};
  }

  FMHA_DEVICE Target<typename Shared::Right> next_right() {
    const auto at = shared.right_ring.wait_empty(right_);
    return {shared.right(at).from_row(warp * kFedRows), shared.right_ring.full(at), at.slot()};
  }

  FMHA_DEVICE void load_queries(const DecodeJob& job) {
    const int row = first_row_of<Tile>(warp) + fresh_lane() % kFedRows;
    const int64_t offset = query_offset(params, job, row);
    const auto load = [&](auto to, int column) {
      copy_rows(to.tile, reinterpret_cast<const char*>(params.q.data + column), offset,
                params.dim - column);
      arrive_after_copies(to.full);
    };
    load(next_left(), 0);
    load(next_right(), kLeftColumns);
  }

  const Params& params;
  Shared& shared;
  const int warp;

 private:
  typename Shared::LeftSlot left_;
  typename Shared::RightSlot right_;
};

}  // namespace fmha::kernels::latent
