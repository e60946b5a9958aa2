#pragma once

#include "portable/widening.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Where a tile of queries finds its K and V, and the block's copies from there.
template <Element Type, Tile Shape>
class KeyRows {
  static constexpr int kThreads = Shape.warps * kLanes;
  using Sources = Inputs<widens(Type, Shape)>;
  using KeyTile = SharedTile<Shape.keys, Shape.head_dim>;

 public:
  FMHA_DEVICE KeyRows(const Params& params, const Place& place)
      : k_(place.keys(Sources{params}[params.k], place.head / params.group_size, params.dim)),
        v_(place.keys(Sources{params}[params.v], place.head / params.group_size, params.value_dim)),
        v_column_(params.v.column) {}

  static FMHA_DEVICE void start_queries(const Params& params, const Place& place,
                                        SharedTile<Shape.rows, Shape.head_dim> tile) {
    start_load<kThreads>(tile, place.queries(Sources{params}[params.q], place.head, params.dim)
                                   .from(place.tile * Shape.rows));
  }

  FMHA_DEVICE void start_keys(KeyTile tile, int block) const {
    start_load<kThreads>(tile, k_.from(block * Shape.keys));
  }

  FMHA_DEVICE void start_values(KeyTile tile, int block) const {
    start_value_load<kThreads, Shape.general != 0>(tile, v_.from(block * Shape.keys), v_column_);
  }

 private:
  typename Sources::Rows k_;
  typename Sources::Rows v_;
  int64_t v_column_;
};

// Brings forward its tiles by the block's own copies. V loads under Q K, and the next K under P V.
template <Element Type, Tile Shape>
class CopyPipeline {
 public:
  using Arguments = Params;
  using QueryTile = SharedTile<Shape.rows, Shape.head_dim>;
  using KeyTile = SharedTile<Shape.keys, Shape.head_dim>;
  static constexpr int kBytes = QueryTile::kBytes + 2 * KeyTile::kBytes;

  // A block's first call, before it knows its place.
  static FMHA_DEVICE void warm_up(const Params& /*params*/) {}

  // Starts on Q and the first K. `blocks` is not empty.
  FMHA_DEVICE CopyPipeline(const Params& params, const Place& place, Blocks blocks)
      : rows_(params, place), end_(blocks.end) {
    rows_.start_queries(params, place, queries());
    rows_.start_keys(k_tile(), blocks.first);
  }

  // Its contents have arrived when the first K has.
  static FMHA_DEVICE QueryTile queries() { return {shared_base()}; }

  // Asking for a tile gives up the one before.
  FMHA_DEVICE KeyTile keys(int block) const {
    wait_for_copies();
    sync_block();
    rows_.start_values(v_tile(), block);
    return k_tile();
  }

  FMHA_DEVICE KeyTile values(int block) const {
    wait_for_copies();
    sync_block();
    if (block + 1 < end_) rows_.start_keys(k_tile(), block + 1);
    return v_tile();
  }

 private:
  static FMHA_DEVICE KeyTile k_tile() { return {shared_base() + QueryTile::kBytes}; }
  static FMHA_DEVICE KeyTile v_tile() { return {k_tile().address + KeyTile::kBytes}; }

  KeyRows<Type, Shape> rows_;
  int end_;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
