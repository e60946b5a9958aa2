// What the host and the Hopper kernels agree on: tile shapes and launch parameters.
#pragma once

#include <vector_types.h>

#include <cstdint>

#include "cache/map.hpp"
#include "common/lse.hpp"
#include "common/shared_tile.hpp"
#include "hopper/work.hpp"
#include "sm90/params.hpp"
#include "variant/dropout.hpp"
#include "variant/scales.hpp"
#include "variant/score.hpp"
#include "variant/weight_range.hpp"

namespace fmha::kernels::hopper {

using namespace sm90;  // NOLINT(google-build-using-namespace): the family is written in it

struct ForwardTile {
  int head_dim = 0;
  int value_dim = 0;
  int rows = 0;  // 64 for each consumer warpgroup
  int keys = 0;
  int slots = 0;       // tiles of Q, K, V or bias in shared memory
  int held = 0;        // columns of Q in registers; the rest stay in shared memory
  int staged = 0;      // columns of O that leave at a time
  int dropout = 0;     // 1 takes dropout, faster than a general instance
  int general = 0;     // 1 takes dropout and every score change, by run-time branches
  int paged = 0;       // 1 packs a KV head's query heads into its rows, and reads a cache in place
  int code_slots = 0;  // blocks of an fp8 cache's K and V, as they come
  int widens = 0;      // 1 takes those to fp16. Otherwise only V goes on into `slots`, transposed
  int masked = 0;      // 1 takes masks that are no band, by following their lists of blocks
};

struct BackwardTile {
  int head_dim = 0;
  int value_dim = 0;
  int rows = 0;
  int keys = 0;        // 64 for each consumer warpgroup
  int row_stages = 0;  // tiles of Q and dO in shared memory
  int key_stages = 0;  // tiles of K and V
  int dropout = 0;
  int bias = 0;         // 1 takes the changes that add to a score, but not dbias
  int wide_stages = 0;  // for fp8 inputs: bf16 copies of Q and dO
  int masked = 0;
  int ordered = 0;  // 1 adds to dQ in the order of the keys, and so is deterministic
};

// The first pass takes 128 queries through blocks of `keys`, the second its keys through blocks of
// `rows`.
struct TwoPassTile {
  int head_dim = 0;
  int value_dim = 0;
  int rows = 0;
  int keys = 0;
  int query_stages = 0;  // first pass: tiles of Q and dO
  int query_slots = 0;   //   blocks of K, V or bias
  int query_held = 0;    //   columns in registers, of Q and of dO
  int key_stages = 0;    // second pass: tiles of K and V
  int row_stages = 0;    //   blocks of Q and dO
  int key_held = 0;      //   columns in registers, of K and of V
  int wide_stages = 0;   //   for fp8 inputs: bf16 copies of Q and dO
  int general = 0;
  int masked = 0;
};

// Those that an instance compiles in, as bits of fmha_feature.
FMHA_HOST_DEVICE constexpr uint32_t score_changes_of(ForwardTile tile) {
  return tile.general != 0 ? kScoreChanges : 0;
}
FMHA_HOST_DEVICE constexpr uint32_t score_changes_of(BackwardTile tile) {
  return tile.bias != 0 ? kScoreTerms : 0;
}
FMHA_HOST_DEVICE constexpr uint32_t score_changes_of(TwoPassTile tile) {
  return tile.general != 0 ? kScoreChanges : 0;
}

// Rows of a tensor for code that reads it without TMA. Strides count elements.
struct RowPointer {
  uint16_t* data;
  int64_t batch, head, row;
};

struct Params {
  TensorMap q, k, v, o, bias;
  WorkList list;
  ScoreChanges score;
  Dropout dropout;
  float* lse;  // null where forward is not to write it
  int heads;
  int tensor_rows;
  int copies_bias;     // by TMA, which needs rows that are a multiple of 16 bytes apart
  const float* sinks;  // null for none
  Pattern pattern;
};

// V, and its copy in the workspace.
struct ValueCopy {
  const unsigned char* data;
  fmha_strides strides;
  int64_t stride;  // from one row to the next, or one column
  int by_rows;
  int dim;
  unsigned char* copy;
};

// Of the fp8 forward.
struct Fp8Params : Params {
  ValueCopy values;
  const float* scales;  // by fmha_scale
  WeightRange weights;
  int fp8_output;
};

// The same in bytes, for rows of any type.
struct ByteRows {
  char* data;
  int64_t batch, head, row;
  int words;  // of 16 bits, in a row of Q, K or V

  FMHA_HOST_DEVICE char* at(int entry, int of_head, int index) const {
    return data + entry * batch + of_head * head + index * row;
  }
};

struct PagedParams : Params {
  ByteRows q_rows, k_rows, v_rows, o_rows;
  cache::Layout cache;
  int entry_rows;  // from one of the cache's entries to the next, in K and in V
  int run_rows;    // keys that one copy takes; 1 where that is not by TMA
  int value_dim;
  int fp32_output;
  int is_followed;  // see Buffers

  // For an fp8 cache.
  Scales scales;
  WeightRange weights;
  Element input_type, output_type;
};

struct BackwardParams : Params {
  TensorMap d_o, dq, dk, dv, dbias;
  RowPointer q_rows, k_rows, o_rows, d_o_rows, dbias_rows;
  Lse* far_lse;          // dense as `lse`; 16 bits only
  uint32_t* overflowed;  // see portable/repair.cuh; fp16 only
  float* deltas;         // see portable::SinkPlan
  float* statistics;     // per record
  float* dq_sums;        // per record, in the order of the consumers' registers; one pass only
  schedule::Counter*
      turns;        // per record and consumer: the tiles that have added to those, if ordered
  int swept_heads;  // query heads that a tile of keys takes
  int head_dim, value_dim;
  int dbias_columns;     // 0 where it is not wanted
  float gradient_scale;  // of dQ and dK
  float lse_unit;        // the statistics hold -LSE over this
  float hidden_score;    // the infinity that `to_log2` takes to -inf

  // For fp8 inputs, whose RowPointers count pairs of values.
  const float* input_scales;  // by fmha_scale
  unsigned char* wide_rows;   // per record
  TensorMap wide_k;           // two passes only
  RowPointer v_rows;
  int fp8_o;  // 0 where O is bf16
};

// Their boxes are patches, or the upper or lower half of one.
struct PatchMaps {
  TensorMap q, k, v, d_o, dq;
};

// Of a kernel that takes patches.
template <class Base>
struct WithPatches : Base {
  PatchMaps patches;
};

}  // namespace fmha::kernels::hopper
