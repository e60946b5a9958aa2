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
  int group;
  int first_row;
  int rows;
  int split;
  int splits;
  int first_partial;
  Blocks blocks;
  int stride = 1;

  FMHA_DEVICE DecodeJob(const decode::Params& params, unsigned position, int tile_rows, int width)
      : kv_head(static_cast<int>(position % params.kv_heads)), group(params.group_size) {
    const int index = static_cast<int>(position / params.kv_heads);
    decode::Part part{};
    if (params.parts != nullptr) {
      part = params.parts[index];
      sequence = params.sequences[part.sequence];
    } else {
      part.tile = index % params.tiles;
      part.split = index / params.tiles % params.splits;
      part.sequence = index / params.tiles / params.splits;
      part.splits = params.splits;
      part.earlier_partials =
          (part.sequence * params.tiles + part.tile) * decode::partials_of(params.splits);
      sequence = params.first;
      sequence.index = sequence.batch = part.sequence;
    }
    first_row = part.tile * tile_rows;
    rows = smaller(sequence.band.rows * group - first_row, tile_rows);
    split = part.split;
    splits = part.splits;
    first_partial = part.earlier_partials * params.kv_heads + kv_head * decode::partials_of(splits);

    const Blocks seen = decode::blocks_seen(sequence.band, group, first_row, rows, width);
    const int least = (seen.end - seen.first) / splits;
    const int longer = (seen.end - seen.first) % splits;
    blocks.first = seen.first + split * least + smaller(split, longer);
    blocks.end = blocks.first + least + (split < longer ? 1 : 0);
    if (params.knob & 1) {
      stride = splits;
      blocks = {seen.first + split, seen.end};
    }
  }

  // Rows past the tile's last repeat that one.
  FMHA_DEVICE PackedRow row(int index) const {
    const int packed = first_row + smaller(index, rows - 1);
    return {packed / group, kv_head * group + packed % group};
  }

  // In elements.
  FMHA_DEVICE int64_t offset_in(const Tensor& tensor, PackedRow at) const {
    return sequence.batch * tensor.batch + at.head * tensor.head +
           (sequence.first_query + at.query) * tensor.row;
  }
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
