// What the host and the sliced backward agree on: docs/internals/kernels.md.
//
// Rows are packed as in decode/params.hpp. A "record" holds P and dS of a tile of rows and a block
// of keys. The tiles go in rounds, so that the workspace need hold only one round's records.
// At d = 512 they take a byte per 500 FLOPs.
#pragma once

#include "common/shared_tile.hpp"
#include "portable/params.hpp"
#include "variant/key_lists.hpp"

namespace fmha::kernels::sliced {

// A block makes a part of a gradient's columns at a time, which is whole panels.
inline constexpr int kPartColumns = 128;
inline constexpr int kWidestPart = 256;  // of a wgmma instance
inline constexpr int kMostParts = 9;     // of dK and dV together

struct Parts {
  int count;
  int columns;  // the last has the rest
};

// The matrices of a record. In fp16, dS can overflow where the gradients fit. Such values are 0 in
// kDs, and lie in kExcess instead, divided by kExcessUnit. So they need no repair.
inline constexpr int kProbs = 0, kDs = 1, kExcess = 2;
inline constexpr float kExcessUnit = 0x1p26F;

FMHA_HOST_DEVICE constexpr int planes_of(Element type) { return type == Element::kFp16 ? 3 : 2; }

// Each launch of a round clears the other's.
struct Counters {
  int scores_ticket;
  struct OfGradients {
    int ticket;
    int arrivals[kMostParts];  // for a Turn in each part of dK and dV
  } gradients;
  uint32_t has_excess;
};

// Of `row_grid`, `blocks` are those of the launch.
struct BackwardParams : portable::BackwardParams {
  KeyLists lists;
  bool v_in_k;
  bool is_plain;  // it has 16-bit inputs, and no change to scores, dropout or pattern
  bool finishes;  // which of ends.cuh's jobs the launch has

  int first_tile, tiles;  // the round's positions
  int span;               // records of a tile
  int makers;             // blocks that take those in turns
  int run_tiles;          // whose share of dK and dV a block sums before it adds that
  int run_span;           // the most blocks of keys that a head's tiles see in a run
  int own_blocks;         // of those, that a block takes one after the other
  Parts key_parts;        // of dQ and dK
  Parts value_parts;
  bool by_parts;  // the additions go part by part, instead of run by run
  bool in_turns;  // in each part, the runs add in their order
  // Every head lies within a run, which then stores its dK and dV, and there are no sums. Runs and
  // rounds take the heads that start in them.
  bool stores_keys;
  bool clears_keys;  // since some may be seen by no query
  uint16_t* records;
  Counters* counters;

  // As panels of dK and then of dV, b, h_k, s_k, and a panel's columns, so that a part lies evenly
  // in L2. Each 16 columns are in the order of the lanes.
  float* key_sums;
  int64_t key_rows;
  int dk_floats, row_floats;

  FMHA_HOST_DEVICE int parts() const { return key_parts.count + value_parts.count; }

  FMHA_HOST_DEVICE int64_t sums_offset(int64_t row, unsigned column) const {
    return (column / kPanelColumns * key_rows + row) * kPanelColumns + column % kPanelColumns;
  }
};

}  // namespace fmha::kernels::sliced
