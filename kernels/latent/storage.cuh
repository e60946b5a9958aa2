// A block's shared memory. Q and each block of keys come in two parts, with a ring for each: the
// first columns are needed for longer than the last. With Q's first in registers, three of those
// fit.
#pragma once

#include "latent/tasks.cuh"
#include "sm90/tma.cuh"

namespace fmha::kernels::latent {

inline constexpr int kLeftColumns = 384;

// Named barriers.
inline constexpr int kCueBarrier = 1;    // lets the value group start its product
inline constexpr int kQueryBarrier = 2;  // within the score group

// The first of a warp's 16 rows, in its tile.
template <LatentTile Tile>
FMHA_DEVICE int first_row_of(int warp) {
  return (Tile.rows > kBlockRows ? cluster_rank() * kBlockRows : 0) + warp * decode::kStripRows;
}

// Where a warp's rows of a part go.
template <class Part>
struct Target {
  Part tile;
  Barrier full;
  uint32_t slot;
};

template <LatentTile Tile>
struct Storage {
  static constexpr int kBlocks = Tile.rows / kBlockRows;
  static_assert(Tile.keys == kKeys && Tile.value_dim == kValueDim && Tile.head_dim >= kValueDim);
  static_assert(Tile.gathers == 0 || (kBlocks == 1 && Tile.own_values == 0));

  using Left = SharedTile<kKeys, kLeftColumns>;
  using Right = SharedTile<kKeys, Tile.head_dim - kLeftColumns>;
  using Weights = SharedTile<kBlockRows, kKeys>;
  static constexpr int kLeftSlots = 3;
  static constexpr int kRightSlots = Tile.head_dim == kValueDim ? 3 : 2;
  using LeftSlot = Cursor<kLeftSlots>;
  using RightSlot = Cursor<kRightSlots>;

  unsigned char left_slots[kLeftSlots][Left::kBytes];
  unsigned char right_slots[kRightSlots][Right::kBytes];
  unsigned char right_queries[Right::kBytes];
  unsigned char weight_tile[Weights::kBytes];
  Factors factors;  // for O, before those weights are added
  Tasks<Tile> tasks;
  uint64_t shown[kRightSlots];  // a bit for each gathered key
  Ring<kLeftSlots> left_ring;
  Ring<kRightSlots> right_ring;
  Ring<1> weight_ring;

  FMHA_DEVICE void init() {
    left_ring.init(kFeeders, kBlocks * kGroupWarps);
    right_ring.init(kFeeders, kBlocks * kGroupWarps);
    weight_ring.init(kGroupThreads, kGroupThreads);
    tasks.init(3 * kGroupThreads);
  }

  FMHA_DEVICE Left left(LeftSlot at) const {
    return {shared_address(left_slots) + at.slot() * Left::kBytes};
  }
  FMHA_DEVICE Right right(RightSlot at) const {
    return {shared_address(right_slots) + at.slot() * Right::kBytes};
  }
  FMHA_DEVICE Right queries() const { return {shared_address(right_queries)}; }
  FMHA_DEVICE Weights weights() const { return {shared_address(weight_tile)}; }

  // In a cluster, each block's loads fill the slot in both.
  template <int Slots>
  static FMHA_DEVICE void release(const Ring<Slots>& ring, Cursor<Slots> at) {
    if constexpr (kBlocks == 1) {
      ring.release(at);
    } else {
#pragma unroll
      for (int rank = 0; rank < kBlocks; ++rank) ring.empty(at).arrive_for_warp_in(rank);
    }
  }
};

FMHA_DEVICE int own_factors() { return static_cast<int>(thread_index() % kGroupThreads / 4); }

}  // namespace fmha::kernels::latent
