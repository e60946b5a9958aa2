// From a problem to the masks and tile orders of kernels/common.
#pragma once

#include <cstdint>
#include <vector>

#include "common/tile_order.hpp"
#include "fmha/backend.h"
#include "variant/mask.hpp"

namespace fmha::kernels {

// Queries against keys. Both lengths are at most kMaxLength.
Band band_of(const fmha_problem& problem, int64_t queries, int64_t keys);
inline Band band_of(const fmha_problem& problem) {
  return band_of(problem, problem.s, problem.s_k);
}

// Those of the problem, or else the first batch entry, which stands for all.
std::vector<fmha_sequence> distinct_sequences(const fmha_problem& problem);

struct Lengths {
  int64_t queries, keys;
};

// Each of the two over all sequences.
Lengths longest_of(const fmha_problem& problem);

// A launch whose tiles are `tile_rows` of the band's rows and take a step for every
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

}  // namespace fmha::kernels
