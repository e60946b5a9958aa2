// What the forward kernel's warps share: shared memory, tensor memory and the barriers of both.
#pragma once

#include "blackwell/queue.cuh"
#include "common/softmax.cuh"
#include "variant/dropout_by_shuffle.cuh"

namespace fmha::kernels::blackwell {

// One query tile's part in one step. Turns count on through all of a block's work, so the slot is
// the query tile.
using Turn = Cursor<kQueryTiles>;

struct alignas(16) WarpFactors {
  RowFactors strips[kStrips];
};

// The query tiles take turns at one S, which their softmax warps empty into registers at once. That
// leaves each a P of its own, so its next Q K need not wait for its P V.
template <Element Type, ForwardTile Tile>
struct TensorColumns {
  using Scores = TensorTile<Tile.keys>;
  using Probs = TensorTile<Tile.keys / (is_fp8(Type) ? 4 : 2)>;
  using Output = TensorTile<Tile.value_dim>;
  static constexpr int kFirstProbs = kTensorColumns / 4;
  static constexpr int kFirstOutput = kTensorColumns / 2;
  static_assert(Tile.keys <= 128 && Tile.value_dim <= 128);

  uint32_t first;

  FMHA_DEVICE Scores scores() const { return {first}; }
  FMHA_DEVICE Probs probs(uint32_t tile) const { return {first + kFirstProbs + 64 * tile}; }
  FMHA_DEVICE Output output(uint32_t tile) const { return {first + kFirstOutput + 128 * tile}; }
};

template <Element Type, ForwardTile Tile>
struct Storage {
  static_assert(Tile.rows == kQueryTiles * kTileRows);
  static_assert(Tile.slots >= 3, "a step holds K and V while the next K loads");

  static constexpr int kPaired = paired(Type);
  static constexpr int kDim = Tile.head_dim / kPaired;
  using QueryTile = SharedTile<kTileRows, kDim>;
  using KeyTile = SharedTile<Tile.keys, kDim>;
  using ValueTile = SharedTile<Tile.keys, Tile.value_dim / kPaired>;
  using StagedTile = SharedTile<kWarpRows, Tile.staged>;
  using Slot = Cursor<Tile.slots>;
  static constexpr int kSlotBytes = larger(KeyTile::kBytes, ValueTile::kBytes);

  unsigned char query_tiles[kQueryTiles][QueryTile::kBytes];
  unsigned char slots[Tile.slots][kSlotBytes];  // K0, K1 V0, K2 V1, ... on into the next work
  unsigned char staged_tiles[kTileWarps][StagedTile::kBytes];

  // For each four lanes: what a step asks of O before its P V, and the last step after.
  WarpFactors corrections[kQueryTiles][kTileWarps][kLanes / 4];
  WarpFactors normalisers[kQueryTiles][kTileWarps][kLanes / 4];
  DropoutKey dropout_key;

  Queue queue;
  Ring<kQueryTiles> queries;  // a lap for each work
  Ring<Tile.slots> blocks;
  Ring<kQueryTiles> scores;  // full after Q K; empty once they are in registers
  Ring<kQueryTiles> probs;   // full once P is stored and O corrected; empty after P V
  uint64_t factors_barriers[kQueryTiles];
  uint32_t first_column;

  FMHA_DEVICE void init() {
    queue.init((kQueryTiles + 1) * kTileWarps + 2);
    queries.init(1, 1);
    blocks.init(1, 1);
    scores.init(1, kTileWarps);
    probs.init(2 * kTileWarps, 1);
    for (uint32_t tile = 0; tile < kQueryTiles; ++tile) has_factors({tile}).init(kTileWarps);
  }

  // They need no release: the next are written after a P V that has waited for their reader.
  FMHA_DEVICE Barrier has_factors(Turn turn) const {
    return {shared_address(factors_barriers) + 8 * turn.slot()};
  }

  FMHA_DEVICE QueryTile query_tile(uint32_t tile) const {
    return {shared_address(query_tiles) + tile * QueryTile::kBytes};
  }

  template <class Loaded>
  FMHA_DEVICE Loaded block_in(Slot slot) const {
    return {shared_address(slots) + slot.slot() * kSlotBytes};
  }

  FMHA_DEVICE StagedTile staged_tile(int warp) const {
    return {shared_address(staged_tiles) + warp * StagedTile::kBytes};
  }

  FMHA_DEVICE TensorColumns<Type, Tile> columns() const { return {first_column}; }
};

}  // namespace fmha::kernels::blackwell
