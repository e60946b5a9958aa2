#pragma once

#include "portable/widening.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Brings forward its tiles by the block's own copies. V loads under Q K, and the next K under P V.
template <Element Type, Tile Shape>
class CopyFeed {
  static constexpr int kThreads = Shape.warps * kLanes;
  using Sources = Inputs<widens(Type, Shape)>;

 public:
  using Arguments = Params;
  using QueryTile = SharedTile<Shape.rows, Shape.head_dim>;
  using KeyTile = SharedTile<Shape.keys, Shape.head_dim>;
  static constexpr int kBytes = QueryTile::kBytes + 2 * KeyTile::kBytes;

  // A block's first call, before it knows its place.
  static FMHA_DEVICE void warm_up(const Params& /*params*/) {}

  // Starts on Q and the first K. `blocks` is not empty.
  FMHA_DEVICE CopyFeed(const Params& params, const Place& place, Blocks blocks)
      : k_(place.keys(Sources{params}[params.k], place.head / params.group_size, params.dim)),
        v_(place.keys(Sources{params}[params.v], place.head / params.group_size, params.value_dim)),
        v_column_(params.v.column),
        end_(blocks.end) {
    start_load<kThreads>(queries(), place.queries(Sources{params}[params.q], place.head, params.dim)
                                        .from(place.tile * Shape.rows));
    start_load<kThreads>(k_tile(), k_.from(blocks.first * Shape.keys));
  }

  // Its contents have arrived when the first K has.
  static FMHA_DEVICE QueryTile queries() { return {shared_base()}; }

  // Asking for a tile gives up the one before.
  FMHA_DEVICE KeyTile keys(int block) const {
    wait_for_copies();
    sync_block();
    start_value_load<kThreads, Shape.general != 0>(v_tile(), v_.from(block * Shape.keys),
                                                   v_column_);
    return k_tile();
  }

  FMHA_DEVICE KeyTile values(int block) const {
    wait_for_copies();
    sync_block();
    if (block + 1 < end_) start_load<kThreads>(k_tile(), k_.from((block + 1) * Shape.keys));
    return v_tile();
  }

 private:
  static FMHA_DEVICE KeyTile k_tile() { return {shared_base() + QueryTile::kBytes}; }
  static FMHA_DEVICE KeyTile v_tile() { return {k_tile().address + KeyTile::kBytes}; }

  typename Sources::Rows k_;
  typename Sources::Rows v_;
  int64_t v_column_;
  int end_;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
