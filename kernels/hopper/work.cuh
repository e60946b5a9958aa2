// From a Work to its rows and steps.
#pragma once

#include "hopper/instructions.cuh"
#include "hopper/params.hpp"
#include "sm90/tma.cuh"

namespace fmha::kernels::hopper {

FMHA_DEVICE Origin queries_at(const Work& work, int head, int row) {
  return {work.batch, head, work.queries.end, work.queries.origin + row};
}

FMHA_DEVICE Origin keys_at(const Work& work, int key) {
  return {work.batch, work.kv_head, work.keys.end, work.keys.origin + key};
}

// Backward's first work takes 2 us to draw and to make. But some block will get the position of
// kSide that has this block's number, so an idle warp calls prefetch(work) with its rows at once.
template <class Prefetch>
FMHA_DEVICE void prefetch_first_rows(const WorkList& list, Prefetch prefetch) {
  const schedule::Schedule& rows = list.schedules[kSide];
  if (list.has_table() || block_index() >= rows.uniform_totals.positions || !elect_one()) return;
  const schedule::WorkTile tile = rows.locate(rows.uniform, block_index());
  Work work{};
  work.band = rows.uniform.sequence.band;
  work.batch = tile.member;
  work.head = tile.head;
  work.kv_head = tile.head / list.group;
  work.start = tile.tile * rows.tiling.size;
  work.block = tile.tile * kEndRecords;
  work.steps = kEndRecords;
  prefetch(work);
}

// Brings one box of a tile's K and V into L2, while the last tile still has their place.
template <int Columns, int ValueColumns>
FMHA_DEVICE void prefetch_keys(const Params& params, const Work& work) {
  prefetch_tile<Columns>(params.k, keys_at(work, work.start));
  prefetch_tile<ValueColumns>(params.v, keys_at(work, work.start));
}

// Where the first query is, in anything that is dense as LSE.
FMHA_DEVICE int64_t first_lse(const Params& params, const Work& work, int head) {
  return int64_t{work.batch * params.heads + head} * params.tensor_rows + work.queries.first;
}

FMHA_DEVICE float* lse_of(const Params& params, const Work& work) {
  return params.lse + first_lse(params, work, work.head);
}

// The block that a work's `block`, or one that follows it, stands for.
template <bool Masked>
FMHA_DEVICE int block_at(const WorkList& list, const Work& work, int index) {
  return Masked ? list.listed(work)[index].block : index;
}

// The blocks of rows that need no mask against a warp's keys. A key past the end always does: it
// scores 0, which overflows against a very negative LSE. Far rows are dealt with beside the mask.
template <bool Masked = false>
FMHA_DEVICE Blocks unmasked_rows(const WorkList& list, const Work& work, int key, int rows) {
  if constexpr (Masked) return work.far == 0 ? list.listed(work).full_steps() : Blocks{};
  return key + kWarpRows <= work.band.columns && work.far == 0
             ? work.band.transposed().interior(key, kWarpRows, rows)
             : Blocks{};
}

// How many steps a tile of keys has left after those that take these blocks of rows.
FMHA_DEVICE Blocks steps_left_at(Blocks blocks, const Work& work, int steps, int heads) {
  const int to_block_0 = (work.block + 1) * heads - work.skipped - steps;
  return {uniform(smaller(blocks.first, work.block + 1) * heads - to_block_0),
          uniform(smaller(larger(blocks.end, 0), work.block + 1) * heads - to_block_0)};
}

// An overflow of dS leaves no finite value in its rows of dQ and dK. See portable/repair.cuh.
template <Element Type, class Arguments>
FMHA_DEVICE void flag_overflow(const Arguments& params, float gradient) {
  if constexpr (Type == Element::kFp16) {
    store_unless_finite<schedule::kFlagSet>(params.overflowed, gradient);
  }
}

// The steps of a tile of keys.
struct Sweep {
  int block;
  int head;  // counted from the work's first
  int left;  // this step included

  FMHA_DEVICE explicit Sweep(const Work& work)
      : block(work.block), head(work.skipped), left(work.steps) {}

  // At the step from which on `left` remain.
  FMHA_DEVICE Sweep(const Work& work, int left, int heads) : left(left) {
    const unsigned done = work.skipped + work.steps - left;
    const unsigned blocks = heads == 1 ? done : done / heads;
    block = work.block - static_cast<int>(blocks);
    head = static_cast<int>(done - blocks * heads);
  }

  // False after the last step.
  FMHA_DEVICE bool advance(int heads) {
    if (++head == heads) {
      head = 0;
      --block;
    }
    return --left > 0;
  }
};

}  // namespace fmha::kernels::hopper
