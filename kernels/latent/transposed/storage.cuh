// A block's shared memory. Keys stay there as they lie in the cache.
#pragma once

#include "latent/tasks.cuh"
#include "sm90/shared_tile.cuh"

namespace fmha::kernels::latent::transposed {

inline constexpr int kValueGroups = 2;

inline constexpr Element kProducts = Element::kFp16;  // to which one instruction widens two codes

// A block of keys. Each feeder's rows lie together, so that one copy can bring them all. The
// products take two keys from each of those runs in turn, and so meet no bank conflicts.
template <LatentTile Tile>
struct Stage {
  static constexpr int kRowBytes = Tile.head_dim;
  static constexpr int kRunBytes = kFedRows * kRowBytes + int{sizeof(Piece)};
  static constexpr int kBytes = (kFeeders - 1) * kRunBytes + kFedRows * kRowBytes;
  static_assert(kRowBytes % 128 == 64, "the padding suits no other");

  uint32_t address;

  static FMHA_DEVICE constexpr unsigned run_of(unsigned place) { return place % 8 / 2; }
  static FMHA_DEVICE constexpr unsigned within_run(unsigned place) {
    return place / 8 * 2 + place % 2;
  }

  // Of the key at a place in the products.
  static FMHA_DEVICE constexpr int key_at(unsigned place) {
    return static_cast<int>(run_of(place) * kFedRows + within_run(place));
  }
  static FMHA_DEVICE constexpr uint32_t offset_of(unsigned place) {
    return run_of(place) * kRunBytes + within_run(place) * kRowBytes;
  }

  // What a lane gives to ldmatrix for 32 bytes of the first 16 places.
  static FMHA_DEVICE uint32_t matrix_offset(unsigned lane) {
    return offset_of(lane % 16) + lane / 16 * sizeof(Piece);
  }
};

// What a softmax shares between its warps. See ColumnSoftmax.
struct SoftmaxState {
  alignas(16) float scales[kBlockRows];
  alignas(16) float offsets[kBlockRows];
  float of_warps[kGroupWarps][kBlockRows];
};

template <LatentTile Tile>
struct Storage {
  static_assert(Tile.rows == kBlockRows && Tile.keys == kKeys && Tile.value_dim == kValueDim);

  using Queries = SharedTile<kBlockRows, Tile.head_dim>;
  using Weights = SharedTile<kKeys, kBlockRows>;
  static constexpr int kStages = 4;
  using Slot = Cursor<kStages>;

  unsigned char query_tile[Queries::kBytes];
  unsigned char weight_tile[Weights::kBytes];
  unsigned char stages[kStages][Stage<Tile>::kBytes];
  SoftmaxState softmax;
  Factors factors;  // for O, before those weights are added
  Tasks<Tile> tasks;
  uint16_t shown[kStages][kFeeders];  // a bit for each key
  Ring<kStages> key_ring;
  Ring<1> weight_ring;

  // The value groups come after the score group, so only they release a stage.
  FMHA_DEVICE void init() {
    key_ring.init(kFeeders, kValueGroups * kGroupWarps);
    weight_ring.init(kGroupWarps, kValueGroups * kGroupThreads);
    tasks.init((2 + kValueGroups) * kGroupThreads);
  }

  FMHA_DEVICE Queries queries() const { return {shared_address(query_tile)}; }
  FMHA_DEVICE Weights weights() const { return {shared_address(weight_tile)}; }
  FMHA_DEVICE Stage<Tile> stage(Slot at) const {
    return {shared_address(stages) + at.slot() * Stage<Tile>::kBytes};
  }
};

FMHA_DEVICE unsigned own_lane() { return fresh_lane() & (kLanes - 1); }

FMHA_DEVICE float& factor_of(Factors& factors, int row) {
  return factors[row / 2].of_halves[row % 2];
}

}  // namespace fmha::kernels::latent::transposed
