// From a block's position in its launch to its rows and keys.
#pragma once

#include "decode/params.hpp"
#include "portable/place.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

struct PackedRow {
  int query;
  int head;
};

// Neighbouring blocks take the heads, and then the tiles, of the same keys.
struct DecodeJob {
  Sequence sequence;
  int kv_head;
  Divisor group;
  int first_row;
  int rows;
  int part;
  int splits;
  int first_partial;  // of those that the tile's splits leave
  Blocks blocks;      // of which it takes the first, and one in every `splits`
  Blocks unmasked;

  FMHA_DEVICE DecodeJob(const decode::Params& params, int position, int tile_rows, int width)
      : sequence(params.first), kv_head(position % params.kv_heads), group(params.group) {
    const int index = position / params.kv_heads;
    decode::Part own{};
    const decode::Grid& grid = params.grid;
    if (__builtin_expect(grid.table != nullptr, 0)) {
      own = grid.table[index];
      sequence = params.sequences[own.sequence];
    } else {
      own.tile = index % grid.tiles;
      own.index = index / grid.tiles % grid.parts;
      own.splits = grid.splits;
      sequence.index = sequence.batch = index / grid.tiles / grid.parts;
      own.earlier_partials = (sequence.index * grid.tiles.value() + own.tile) * own.splits;
    }
    first_row = own.tile * tile_rows;
    rows = smaller(sequence.band.rows * group.value() - first_row, tile_rows);
    part = own.index;
    splits = own.splits;
    first_partial = own.earlier_partials * params.kv_heads.value() + kv_head * splits;

    const decode::Queries queries(first_row, rows, group);
    blocks = sequence.band.reached(queries.first, queries.count, width);
    blocks.first += part;
    unmasked = sequence.band.interior(queries.first, queries.count, width);
  }

  // Rows past the tile's last repeat that one.
  FMHA_DEVICE PackedRow row(int index) const {
    const int packed = first_row + smaller(index, rows - 1);
    return {packed / group, kv_head * group.value() + packed % group};
  }

  // In elements.
  template <class Strided>
  FMHA_DEVICE int64_t offset_in(const Strided& tensor, PackedRow at) const {
    return sequence.batch * tensor.batch + at.head * tensor.head +
           (sequence.first_query + at.query) * tensor.row;
  }
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
