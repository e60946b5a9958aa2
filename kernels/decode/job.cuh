// From a block's position in its launch to its rows and keys.
#pragma once

#include "decode/params.hpp"
#include "portable/place.cuh"
#include "target/streaming.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

struct PackedRow {
  int query;
  int head;
};

struct DecodeJob {
  Sequence sequence;
  int kv_head;
  Divisor group;  // the rows of a query
  int heads;      // as many, but under `topk` those are padded so that a tile has a single list
  int first_row;
  int rows;
  int split;
  int splits;
  int first_partial;  // of those that the tile's splits leave
  int partial;        // that the schedule has for this split; -1 for none
  TileSteps of_tile;
  Blocks steps;     // of which it takes the first, and one in every `splits`
  Blocks unmasked;  // under a band

  FMHA_DEVICE DecodeJob(const Params& params, int position, Tile shape)
      : DecodeJob(params, params.row_grid.schedule.find(params.lengths, position), shape) {}

  FMHA_DEVICE DecodeJob(const Params& params, schedule::Found found, Tile shape)
      : group(params.row_grid.schedule.tiling.packed),
        heads(is_sliced(shape) ? params.group_size : group.value()) {
    if (shape.general != 0) of_tile = TileSteps::of(params.row_grid.schedule, found);
    sequence = found.sequence;
    kv_head = found.head;
    first_row = found.tile * shape.rows;
    rows = smaller(sequence.band.rows * group.value() - first_row, shape.rows);
    split = found.split;
    splits = found.splits;
    first_partial = found.partial;
    partial = splits > 1 && split < splits ? first_partial + split : -1;
    // With no table, every sequence is offered the splits of the longest.
    const schedule::Tiling& tiling = params.row_grid.schedule.tiling;
    if (__builtin_expect(tiling.fixed_gain != 0, 0))
      splits = smaller(splits, tiling.fixed_ways(sequence.band));

    const int first = first_row / group;
    const int queries = (first_row + larger(rows, 1) - 1) / group - first + 1;
    steps = of_tile.among(sequence.band.reached(first, queries, shape.keys));
    steps.first += split;
    unmasked = sequence.band.interior(first, queries, shape.keys);
    if (is_sliced(shape) && tiling.all_blocks != 0) {
      rows = smaller(rows, heads - first_row % group);
      steps = {split, tiling.all_blocks};
    }
  }

  // `packed` counts within the sequence and KV head.
  FMHA_DEVICE PackedRow unpack(int packed) const {
    return {packed / group, kv_head * heads + packed % group};
  }

  // Rows past the tile's last repeat that one.
  FMHA_DEVICE PackedRow row(int index) const {
    return unpack(first_row + smaller(index, rows - 1));
  }

  // In anything that is dense as LSE.
  FMHA_DEVICE int64_t lse_index(const Params& params, PackedRow at) const {
    const int64_t head = int64_t{sequence.batch} * params.heads + at.head;
    return head * params.tensor_rows + sequence.first_query + at.query;
  }

  // In elements.
  FMHA_DEVICE int64_t offset_in(const Tensor& tensor, PackedRow at) const {
    return sequence.batch * tensor.batch + at.head * tensor.head +
           (sequence.first_query + at.query) * tensor.row;
  }
};

// A block's first copy waits for its lengths and then for its pages. This spares it two trips to
// memory, one after the other, and a third for its sinks.
template <int Threads>
FMHA_DEVICE void prefetch_places(const decode::Params& params) {
  constexpr int kEach = 8;
  if (block_index() >= decode::kMostPrefetched / kEach / Threads) return;
  const int own = kEach * (block_index() * Threads + static_cast<int>(thread_index()));
  const schedule::Lengths& lengths = params.lengths;
  if (own < params.prefetched_pages) prefetch(params.cache.table + own);
  if (params.sinks != nullptr && own < params.heads) prefetch(params.sinks + own);
  if (own >= lengths.count) return;
  if (lengths.keys.counts != nullptr) prefetch(lengths.keys.counts + own);
  if (lengths.queries.starts != nullptr) prefetch(lengths.queries.starts + own);
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
