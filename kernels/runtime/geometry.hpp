// From a problem to the masks and tile orders of kernels/common.
#pragma once

#include <cstdint>

#include "common/band.hpp"
#include "common/tile_order.hpp"
#include "fmha/backend.h"

namespace fmha::kernels {

// Queries against keys. Both lengths are at most kMaxLength.
Band band_of(const fmha_problem& problem, int64_t queries, int64_t keys);
inline Band band_of(const fmha_problem& problem) {
  return band_of(problem, problem.s, problem.s_k);
}

// A persistent launch, whose tiles are `tile_rows` of the band's rows and take a step for every
// `step_columns` of its columns that they touch.
struct Tiling {
  Band band;
  int heads;
  int tile_rows;
  int step_columns;
  int workers;

  int tiles() const { return ceil_div(band.rows, tile_rows); }
  int steps(int tile) const;
};

// `sharing_heads` neighbours read the same data, and are kept in one group.
TileOrder order_tiles(const Tiling& tiling, int sharing_heads);

// About how many steps the busiest worker takes, if a tile makes `passes` over its columns and
// costs `tile_overhead` beyond them.
double estimate_steps(const Tiling& tiling, double tile_overhead, int passes);

}  // namespace fmha::kernels
