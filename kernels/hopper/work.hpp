// The unit of work of the Hopper kernels. A plan lists them all, and blocks claim them in order.
#pragma once

#include <cstdint>

#include "variant/mask.hpp"

namespace fmha::kernels::hopper {

inline constexpr int kWarpRows = 16;  // of an accumulator
inline constexpr int kGroupRows = 64;
inline constexpr int kGroupWarps = 4;
inline constexpr int kChoreRecords = 2;  // the most that one kPrepare or kFinish takes

// In the order in which they depend on each other.
enum class Job : int {  // NOLINT(performance-enum-size): Work is copied word by word
  kEnd,
  kPrepare,  // writes the statistics of some records, and clears their sums of dQ
  kQueries,  // a tile of queries goes through blocks of keys, from first to last
  kKeys,     // a tile of keys goes through blocks of queries, from last to first
  kFinish,   // rounds the sums of dQ of some records
};

// The length of a ragged tensor map's row axis. tensor_map.cpp explains it.
inline constexpr int kRaggedRows = 1 << 30;

// A sequence's rows.
struct Span {
  int first;  // in the tensor
  int end;    // these two as its tensor maps address them
  int origin;
};

// A counter that work waits at, and raises when others may go on.
struct Gate {
  int index;
  int opens;  // the count to wait for; 0 is no wait. Passing adds 1
  int total;  // the count at which it returns to 0, ready for the next launch
};

// Both are 0 between launches.
struct alignas(8) GateState {
  unsigned count;
  int far;  // 1 once a row behind the gate is far; see variant/far_rows.cuh
};

struct alignas(16) Work {
  Band band;  // queries against keys
  Span queries;
  Span keys;

  Job job;
  int sequence;
  int batch;
  int kv_head;

  int head;     // for kKeys, the first of the query heads that it takes in turn at each block
  int start;    // the tile's first query or key
  int block;    // of the first step
  int skipped;  // heads at that block that belong to another part

  int steps;
  int part;  // of the tile, where several blocks share it
  int parts;
  int partial;  // where the tile's first part leaves its sums

  // In backward's workspace, for the first block of rows of `head`. In the 8-bit forward's, the
  // slab of key 0.
  int record;
  int records;  // per head
  Gate gate;

  int far;  // the GateState's, once the work has passed
};

inline constexpr int kSlabKeys = 32;  // strips.hpp explains slabs
inline constexpr int kStripBytes = 16384;

// The slabs that one warp copies at a time. Strip n of the list is strip n of the copy.
struct Strip {
  int64_t start;  // in V
  int keys;       // from there to the sequence's end; may be negative
  Gate gate;
};

}  // namespace fmha::kernels::hopper
