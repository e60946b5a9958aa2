#pragma once

#include "portable/place.cuh"
#include "portable/tma_params.hpp"
#include "sm90/tma.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// A CopyPipeline that uses TMA. K and V take turns in a ring, which the first thread fills
// two tiles ahead, so the warps meet at no barrier and may drift a tile apart.
template <Tile Shape>
class TmaPipeline {
  static constexpr int kSlots = 4;
  static constexpr int kAhead = 2;
  static_assert(Shape.general == 0, "the ring is set up once for a block");
  using Ring = sm90::Ring<kSlots>;
  using Slot = sm90::Cursor<kSlots>;

 public:
  using Arguments = portable::TmaParams;
  using QueryTile = SharedTile<Shape.rows, Shape.head_dim>;
  using KeyTile = SharedTile<Shape.keys, Shape.head_dim>;
  static constexpr int kTileBytes = QueryTile::kBytes + kSlots * KeyTile::kBytes;
  static constexpr int kBytes = kTileBytes + sizeof(Ring);

  static FMHA_DEVICE void warm_up(const Arguments& params) {
    if (thread_index() != 0) return;
    sm90::prefetch_map(params.q_map);
    sm90::prefetch_map(params.k_map);
    sm90::prefetch_map(params.v_map);
  }

  FMHA_DEVICE TmaPipeline(const Arguments& params, const Place& place, Blocks blocks)
      : params_(params),
        batch_(place.sequence.batch),
        head_(place.head / params.group_size),
        blocks_(blocks) {
    if (thread_index() == 0) {
      ring().init(1, Shape.warps);
      sm90::fence_barrier_init();
      const sm90::Barrier first = ring().full({0});
      first.expect(QueryTile::kBytes + KeyTile::kBytes);
      sm90::load_tile(queries(), params.q_map, {batch_, place.head, 0, place.tile * Shape.rows},
                      first);
      sm90::load_tile(tile_at({0}), params.k_map, origin_of(blocks.first), first);
      load(params.v_map, blocks.first, {1});
    }
    sync_block();
  }

  static FMHA_DEVICE QueryTile queries() { return {shared_base()}; }

  FMHA_DEVICE KeyTile keys(int block) const { return take(params_.k_map, block, 0); }
  FMHA_DEVICE KeyTile values(int block) const { return take(params_.v_map, block, 1); }

 private:
  static FMHA_DEVICE Ring& ring() { return shared_at<Ring>(shared_base() + kTileBytes); }

  // Tiles are numbered K, V, K, V from the first block on.
  static FMHA_DEVICE Slot slot_of(uint32_t number) { return {.count = number}; }

  static FMHA_DEVICE KeyTile tile_at(Slot slot) {
    return {shared_base() + QueryTile::kBytes + slot.slot() * KeyTile::kBytes};
  }

  FMHA_DEVICE sm90::Origin origin_of(int block) const {
    return {batch_, head_, 0, block * Shape.keys};
  }

  FMHA_DEVICE void load(const sm90::TensorMap& map, int block, Slot slot) const {
    ring().full(slot).expect(KeyTile::kBytes);
    sm90::load_tile(tile_at(slot), map, origin_of(block), ring().full(slot));
  }

  FMHA_DEVICE KeyTile take(const sm90::TensorMap& map, int block, int which) const {
    const uint32_t number = 2 * (block - blocks_.first) + which;
    ring().empty(slot_of(number - 1)).arrive_for_warp_if(number > 0);
    if (thread_index() == 0 && block + 1 < blocks_.end) {
      Slot next = slot_of(number + kAhead);
      load(map, block + 1, ring().wait_empty(next));
    }
    sync_warp();
    Slot slot = slot_of(number);
    return tile_at(ring().wait_full(slot));
  }

  const Arguments& params_;
  int batch_;
  int head_;
  Blocks blocks_;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
