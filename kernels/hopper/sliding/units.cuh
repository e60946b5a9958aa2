// A run's queries and keys: where their units lie in the tensors, and what the mask leaves of them.
#pragma once

#include "hopper/scoring.cuh"
#include "hopper/sliding/params.hpp"
#include "sm90/tma.cuh"

namespace fmha::kernels::hopper::sliding {

// One of the two axes of a run.
struct Units {
  const Axis& axis;
  const Range& range;
  int length;  // of the sequence
  int batch;
  int head;
  int first;  // in the tensor
  bool is_ragged;

  // Where a box starts that has a unit's rows from `row` on.
  FMHA_DEVICE Origin origin(int unit, int row = 0) const {
    return {batch, head + axis.head(unit, row), is_ragged ? first + length : 0,
            (is_ragged ? kRaggedRows - length : 0) + axis.position(unit, row)};
  }
};

template <bool OfKeys, int Passes>
FMHA_DEVICE Units axis_of(const CommonParams<Passes>& params, const Run& run, Pass pass) {
  const bool are_tiles = (pass == kKeyPass) == OfKeys;
  return {are_tiles ? params.deals[pass].tiles : params.deals[pass].blocks,
          are_tiles ? run.tiles : run.blocks,
          are_tiles ? run.band.rows : run.band.columns,
          run.batch,
          OfKeys ? run.kv_head : run.head,
          OfKeys ? run.first_key : run.first_query,
          params.is_ragged != 0};
}

template <int Passes>
FMHA_DEVICE Units queries_of(const CommonParams<Passes>& params, const Run& run, Pass pass) {
  return axis_of<false>(params, run, pass);
}

template <int Passes>
FMHA_DEVICE Units keys_of(const CommonParams<Passes>& params, const Run& run, Pass pass) {
  return axis_of<true>(params, run, pass);
}

// A row of a unit of queries.
struct Query {
  int head;
  int position;
  bool exists;
  int64_t index;  // in anything that is dense as LSE

  template <int Passes>
  static FMHA_DEVICE Query at(const CommonParams<Passes>& params, const Units& queries, int unit,
                              int row) {
    const int head = queries.head + queries.axis.head(unit, row);
    const int position = queries.axis.position(unit, row);
    return {head, position, position < queries.length && head < params.heads,
            int64_t{queries.batch * params.heads + head} * params.tensor_rows + queries.first +
                position};
  }
};

// The mask of a warp's 16 rows of a tile. It counts in a lane's own columns, so that a step only
// shifts its bits.
template <Pass Of>
class TileMask {
 public:
  FMHA_DEVICE TileMask(const Deal& deal, bool is_folded, const Band& band, int tile, int warp)
      : blocks_(deal.blocks), is_packed_(Of == kKeyPass && !is_folded) {
    const int first = deal.tiles.position(tile, warp * kWarpRows);
    const int last = first + smaller(deal.tiles.positions(), kWarpRows) - 1;
    whole_ = {band.first_column(last), is_folded || last >= band.rows ? 0 : band.end_column(first)};
    whole_ = {uniform(whole_.first), uniform(whole_.end)};
    const int lane = fresh_lane();
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int row = first + ((lane_row(lane) + 8 * half) & (deal.tiles.positions() - 1));
      const int of_head = is_folded ? (warp * kWarpRows + 8 * half) & -deal.tiles.positions() : 0;
      const int end = row < band.rows ? band.end_column(row) : 0;
      seen_[half] = {count_own_columns(of_head + band.first_column(row), lane),
                     count_own_columns(of_head + end, lane)};
    }
  }

  // For a step from that row of the blocks on.
  template <int Columns>
  FMHA_DEVICE Sight at(int row) const {
    const int column = Of == kKeyPass ? blocks_.position(row >> kUnitShift, row) : row;
    const int width = Of == kKeyPass ? smaller(blocks_.positions(), Columns) : Columns;
    Sight sight{{}, column >= whole_.first && column + width <= whole_.end};
    if (sight.is_full) return sight;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      sight.visible[half] = low_bits(larger(seen_[half].end - (column >> 2), 0)) &
                            ~low_bits(larger(seen_[half].first - (column >> 2), 0));
      if (is_packed_) {
        sight.visible[half] =
            (sight.visible[half] & low_bits(blocks_.positions() / 4)) *
            static_cast<uint16_t>(kEveryHead >> 16 * (kUnitShift - blocks_.shift));
      }
    }
    return sight;
  }

 private:
  // For 1, 2, 4 and 8 heads in a block: the first bit of each.
  static constexpr uint64_t kEveryHead = 0x5555'1111'0101'0001;

  const Axis& blocks_;
  bool is_packed_;  // a block's heads all see the tile
  Range whole_;     // the positions that all the rows see
  Range seen_[kHalves];
};

}  // namespace fmha::kernels::hopper::sliding
