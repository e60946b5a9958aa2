// What the host and the decode kernel agree on.
//
// The query heads of a KV head are packed into rows: row r is query r / g of the group's head
// r % g. A block takes one part: a tile of those rows, through one split of the keys that they see.
#pragma once

#include "cache/map.hpp"
#include "portable/params.hpp"

namespace fmha::kernels::decode {

inline constexpr int kStripRows = 16;
inline constexpr int kFanIn = 16;  // the most partial results that are joined at once

// A row of a partial result is its normalised output, then its LSE, padded to 16 bytes.
FMHA_HOST_DEVICE constexpr int partial_floats(int value_dim) { return value_dim + 4; }

// How many partial results the tree over a tile's splits has below its root.
FMHA_HOST_DEVICE constexpr int partials_of(int splits) {
  int count = 0;
  for (int width = splits; width > 1; width = ceil_div(width, kFanIn)) count += width;
  return count;
}

// Stands for one part of each KV head.
struct Part {
  int sequence;
  int tile;
  int split;
  int splits;
  int earlier_partials;  // of the tiles before this one, per KV head
};

// The blocks of `width` keys that a tile of `rows` packed rows, from `first` on, sees.
FMHA_HOST_DEVICE constexpr Blocks blocks_seen(const Band& band, int group, int first, int rows,
                                              int width) {
  const int query = first / group;
  return band.reached(query, (first + rows - 1) / group - query + 1, width);
}

struct Params : portable::Params {
  cache::Layout cache;
  const Part* parts;  // null where every sequence is like the first, with `tiles` and `splits`
  int tiles;
  int splits;
  int kv_heads;
  int count;   // of parts, over all heads
  int blocks;  // as launched: fewer where the SMs are limited
  int partial_rows;
  bool read_once;  // no two tiles share keys
  float* partials;
  int* arrivals;  // one for each partial result; zero between launches
  int knob;
};

}  // namespace fmha::kernels::decode
