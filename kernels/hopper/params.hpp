// What the host and the Hopper kernels agree on: tile shapes and launch parameters.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "common/band.hpp"
#include "common/shared_tile.hpp"
#include "common/tile_order.hpp"

namespace fmha::kernels::hopper {

inline constexpr int kWarpRows = 16;  // of an accumulator
inline constexpr int kGroupRows = 64;
inline constexpr int kBackwardEndThreads = 256;

struct ForwardTile {
  int head_dim = 0;
  int rows = 0;  // 64 for each consumer warpgroup
  int keys = 0;
  int slots = 0;  // tiles of Q, K or V in shared memory
};

struct BackwardTile {
  int head_dim = 0;
  int rows = 0;
  int keys = 0;        // 64 for each consumer warpgroup
  int row_stages = 0;  // tiles of Q and dO in shared memory
  int key_stages = 0;  // tiles of K and V
};

// Hands out the tiles past each block's first.
struct Schedule {
  TileOrder order;
  unsigned* claimed;  // zero between launches
};

struct ForwardParams {
  CUtensorMap q, k, v, o;
  float* lse;  // null where it is not wanted
  Schedule schedule;
  Band band;
  int heads;
  int group_size;   // query heads per KV head
  float scale;      // its magnitude, times log2(e)
  uint32_t negate;  // the sign bits of a pair of values where the scale is negative, else 0
};

// Rows of a tensor for kernels that read it without the copy engine. Strides count elements.
struct RowPointer {
  const uint16_t* data;
  int64_t batch, head, row;
};

struct BackwardParams {
  CUtensorMap q, k, v, d_o, dq, dk, dv;
  RowPointer o_rows, d_o_rows;
  const float* lse;
  float* statistics;  // per head and block of rows: what S and dP start from
  float* dq_sums;     // per head and block of rows, in the order of the consumers' registers
  float* partials;    // dK and dV of each share, where there are several
  Schedule schedule;  // its heads are shares
  Band band;          // keys against queries
  int heads;
  int kv_heads;
  int shares;       // into which the query heads of a KV head are divided
  int share_heads;  // query heads in each
  int row_blocks;
  int value_dim;
  float scale;
  float scale_log2;
  float hidden_score;  // the infinity that the scale takes to -inf
};

}  // namespace fmha::kernels::hopper
