// What the host and the kernels that move and merge rows agree on.
#pragma once

#include "base/element.hpp"
#include "cache/map.hpp"
#include "schedule/schedule.hpp"
#include "variant/scales.hpp"

namespace fmha::kernels::cache {

inline constexpr int kChunkRows = 16;  // of all heads
inline constexpr int kMostMoves = 3;
inline constexpr int kMoveThreads = 256;
inline constexpr int kResidentMovers = 3;  // on an SM

// Which of a sequence's rows move, and between which kinds of place.
enum class Route : uint8_t {
  kQueries,    // to the same place in another tensor
  kTranspose,  // its keys, likewise
  kAppend,     // from the sequence's new rows to the end of its keys
};

FMHA_HOST_DEVICE int rows_moved(Route route, const Band& band, int new_keys) {
  if (route == Route::kAppend) return band.columns >= new_keys ? new_keys : 0;
  return route == Route::kQueries ? band.rows : band.columns;
}

struct Tensor {
  const void* data;
  fmha_strides strides;
  Element type;
};

struct Move {
  Route route;
  bool rotates;
  Tensor from, to;
  Divisor heads, pieces;  // of eight columns, in a head
  fmha_scale scale;       // that divides values which go from 16 bits to 8
  Divisor chunks = {};    // of each sequence, where no table lists them
  Divisor parts = {};     // of a chunk; a block takes one at a time
};

struct Rotary {
  const uint16_t *cos, *sin;
  Element type;
  int dim;
  int last_position;
  bool interleaved;
  bool by_pieces;        // pairs and angles lie in whole pieces
  bool queries_advance;  // else all have the first one's position
};

struct MoveParams {
  Move moves[kMostMoves];
  int move_count;
  int blocks;
  schedule::Lengths lengths;
  schedule::Schedule rows;  // its table, if any, has the chunks of every route but kAppend
  schedule::Side new_keys;
  Scales scales;
  Layout cache;
  Rotary rotary;

  FMHA_HOST_DEVICE bool lists(const Move& move) const {
    return move.route != Route::kAppend && rows.has_table();
  }

  // The parts of all a move's chunks.
  FMHA_HOST_DEVICE int items(int which) const {
    const Move& move = moves[which];
    return move.parts.value() *
           (lists(move) ? rows.positions() : lengths.count * move.chunks.value());
  }
};

inline constexpr int kMergeThreads = 256;

// The parts' rows are dense as b, s, h, d. The prefix's LSE is dense as h, b, s.
struct MergeParams {
  const float *prefix_output, *own_output;
  const float *prefix_lse, *own_lse;
  Tensor o;
  bool fp32_output;
  float* lse;  // may be null
  int entries;
  Divisor rows, heads, fours;  // of an entry, of a row, and of a head's columns
  int blocks;
};

}  // namespace fmha::kernels::cache
