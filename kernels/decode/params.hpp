// What the host and the decode kernel agree on.
//
// The query heads of a KV head are packed into rows: row r is query r / g of the group's head
// r % g. A block takes one part: a tile of those rows, through one split of the keys that they see.
// The splits take the blocks of keys in turns.
#pragma once

#include "cache/map.hpp"
#include "portable/params.hpp"

namespace fmha::kernels::decode {

inline constexpr int kStripRows = 16;
inline constexpr int kFanIn = 16;  // the most partial results that are joined at once

// A row of a partial result is its normalised output, then its Lse, padded to 16 bytes.
FMHA_HOST_DEVICE constexpr int partial_floats(int head_dim) { return head_dim + 4; }

// Stands for one part of each KV head.
struct Part {
  int sequence;
  int tile;
  int index;  // its split, or in the second launch its run of rows
  int splits;
  int earlier_partials;  // that the splits of the tiles before leave
};

struct Grid {
  const Part* table;  // null where every sequence is like the first, and has the next three
  Divisor tiles;
  Divisor parts;  // of a tile
  int splits;
  int count;   // of parts, over all heads
  int blocks;  // as launched: fewer where the SMs are limited
};

// The queries that `rows` packed rows have, from `first` on.
struct Queries {
  int first;
  int count;

  FMHA_HOST_DEVICE constexpr Queries(int first_row, int rows, const Divisor& group)
      : first(first_row / group), count((first_row + rows - 1) / group - first + 1) {}
};

// K or V. Strides count bytes.
struct Source {
  const char* data;
  int64_t entry, head;
  uint32_t row;
  int columns;
};

struct Params : portable::Params {
  Source keys, values;
  cache::Layout cache;
  Grid grid;
  Divisor kv_heads;
  Divisor group;
  int partial_rows;
  int teams_per_row;  // in the second launch; a power of two
  bool evict_first;
  float* partials;
  int* arrivals;  // zero between launches; null where a second launch joins the splits
};

}  // namespace fmha::kernels::decode
