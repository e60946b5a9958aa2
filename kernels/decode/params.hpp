// What the host and the decode kernel agree on.
//
// The query heads of a KV head are packed into rows: row r is query r / g of the group's head
// r % g. A block takes a tile of those rows, through one split of the keys that they see.
// The splits take the blocks of keys in turns.
#pragma once

#include "portable/params.hpp"
#include "variant/key_lists.hpp"

namespace fmha::kernels::decode {

inline constexpr int kStripRows = 16;
inline constexpr int kFanIn = 16;  // the most partial results that are combined at once
inline constexpr int kMostPrefetched = 1 << 16;  // entries of a block table

// A row of a partial result is its normalised output, then its Lse, padded to 16 bytes. Rows
// of 512 fill whole lines of L2.
FMHA_HOST_DEVICE constexpr int partial_floats(int head_dim) {
  return head_dim + (head_dim == 512 ? 32 : 4);
}

// Under `narrow_partials`, of the float after the Lse.
FMHA_HOST_DEVICE constexpr int unit_place(int head_dim) { return head_dim + 2; }

// In the second launch, so many of a block's `teams` share a row that each reads few of its splits.
FMHA_HOST_DEVICE constexpr int teams_per_row(int teams, int splits, int fan_in = kFanIn) {
  int sharing = 1;
  while (sharing < teams && sharing * fan_in < splits) sharing *= 2;
  return sharing;
}

// K or V. Strides count bytes.
struct Source {
  const char* data;
  int64_t entry, head;
  uint32_t row;
  int columns;
};

inline Source source_of(const void* data, const fmha_strides& strides, int64_t columns,
                        int element_bytes) {
  return {static_cast<const char*>(data), strides.batch * element_bytes,
          strides.head * element_bytes, static_cast<uint32_t>(strides.row * element_bytes),
          static_cast<int>(columns)};
}

struct Params : portable::Params {
  Source keys, values;
  int partial_rows;
  int prefetched_pages;  // the block table's first entries
  bool half_pieces;      // the rows of K or V are multiples of only 8 bytes
  bool evict_first;
  bool follows_mover, is_followed;  // see Buffers
  float* partials;
  schedule::Counter* arrivals;  // by partial; null where a second launch combines the splits

  // For that launch.
  int* positions;  // of the split that leaves each partial
  Divisor runs_per_split;
  int most_sharing;      // teams to a row
  bool narrow_partials;  // their values are fp16, and each row has a unit

  // For kernels/sliced.
  KeyLists lists;
  bool v_in_k;
  bool fp8_latent;
};

}  // namespace fmha::kernels::decode
