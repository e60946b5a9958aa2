// Where the sliced backward finds a tile's rows, its keys and its records.
#pragma once

#include "sliced/gathered.cuh"
#include "sliced/params.hpp"
#include "sliced/tile_keys.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// In elements.
FMHA_DEVICE int64_t first_key_in(const Tensor& tensor, const DecodeJob& job) {
  return job.sequence.batch * tensor.batch + job.kv_head * tensor.head +
         job.sequence.first_key * tensor.row;
}

template <Element Type, Tile Shape>
struct SlicedOperands {
  using Sources = Inputs<widens(Type, Shape)>;

  const sliced::BackwardParams& params;
  const DecodeJob& job;

  FMHA_DEVICE Sources inputs() const { return {params}; }

  // Of Q, K, V or dO.
  FMHA_DEVICE RowFormat format(int columns) const {
    return {widens(Type, Shape) ? params.input_type : Type, columns};
  }

  // These two give a function from a packed row of the sequence and KV head, or from a key, to its
  // start. That is short enough to have no branch.
  FMHA_DEVICE auto rows_in(const Tensor& tensor, RowFormat format) const {
    const uint8_t* first = format.at(tensor.data, job.offset_in(tensor, job.unpack(0)));
    return [first, row = format.bytes(tensor.row), head = format.bytes(tensor.head),
            group = job.group, queries = job.sequence.band.rows, heads = job.heads](int packed) {
      const uint32_t query = packed / group;
      const uint32_t member = packed % group;
      const bool exists = static_cast<int>(query) < queries && static_cast<int>(member) < heads;
      const uint8_t* start = first + (query * row + member * head);
      return exists ? start : nullptr;
    };
  }

  FMHA_DEVICE auto keys_in(const Tensor& tensor, RowFormat format) const {
    const uint8_t* first = format.at(tensor.data, first_key_in(tensor, job));
    return [first, row = format.bytes(tensor.row)](int key) {
      const uint8_t* start = first + static_cast<uint32_t>(key) * row;
      return key != TileKeys::kNone ? start : nullptr;
    };
  }

  FMHA_DEVICE Rows plane(int record, int which) const {
    const int64_t index = int64_t{record} * sliced::planes_of(Type) + which;
    return {params.records + index * Shape.rows * Shape.keys, Shape.keys, Shape.rows, Shape.keys};
  }

  // Takes products of stored values to natural scores, and gives their Derivative.
  template <int Keys>
  FMHA_DEVICE auto score(Accumulator<Keys>& products, const ListedCoordinates<Keys>& where) const {
    const auto derivative =
        adjust_scores<Type, Shape>(params, inputs().product_unit(), products, where);
    products.scale_by(PortableScorer<Type, Shape>{params.score}.to_natural());
    hide_by_mask(params, products, job.sequence.band, where);
    return derivative;
  }
};

// Of its head, from the tile on.
FMHA_DEVICE int rows_left(const DecodeJob& job) {
  return job.sequence.band.rows * job.group.value() - job.first_row;
}

// The positions of the round, by the true lengths. Under a causal mask the last is the longest, so
// launches start with that.
template <Tile Shape>
FMHA_DEVICE Range round_of(const sliced::BackwardParams& params) {
  const int positions = params.row_grid.schedule.positions();
  const auto border = [&](int position) {
    if (position >= positions) return positions;
    if (!params.stores_keys || !params.row_grid.schedule.has_table()) return position;
    const DecodeJob job(params, position, Shape);
    return job.first_row == 0 ? position : position + ceil_div(rows_left(job), Shape.rows);
  };
  return {border(params.first_tile), border(params.first_tile + params.tiles)};
}

// Calls body(item) for the block's share of a launch's items.
template <class Body>
FMHA_DEVICE void for_own_items(const sliced::BackwardParams& params, int items, Body body) {
  FMHA_ROLLED
  for (int item = block_index(); item < items; item += params.row_grid.blocks) {
    body(item);
    sync_block();
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
