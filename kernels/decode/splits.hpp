// Into how many splits the decode kernel cuts each tile's keys.
#pragma once

#include <cstdint>
#include <vector>

#include "fmha/backend.h"

namespace fmha::kernels::decode {

struct RowTile {
  int sequence;
  int index;  // within the sequence
  int rows;
  int blocks;  // of keys that it sees
  int splits = 1;
};

// Those of one KV head of the distinct sequences.
std::vector<RowTile> tiles_of(const fmha_problem& problem, int tile_rows, int block_keys);

struct Capacity {
  int64_t copies;  // of each tile in the launch
  int sm_count;
  int resident;  // blocks at a time, over all SMs
  int block_bytes;
};

// Cuts the tiles so that the launch ends soonest.
void choose_splits(std::vector<RowTile>& tiles, const Capacity& capacity);

}  // namespace fmha::kernels::decode
