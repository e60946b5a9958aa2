// What the host and the kernels that move and merge rows agree on.
#pragma once

#include "base/element.hpp"
#include "cache/map.hpp"
#include "schedule/schedule.hpp"
#include "variant/scales.hpp"

namespace fmha::kernels::cache {

inline constexpr int kChunkRows = 16;  // of all heads; a block takes one chunk at a time
inline constexpr int kMostMoves = 3;

// Which of a sequence's rows move, and between which kinds of place.
enum class Route : uint8_t {
  kQueries,  // to the same place in another tensor
  kAppend,   // from the sequence's new rows to the end of its keys
  kGather,   // from its keys to its rows of the workspace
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
  int heads, columns;
  fmha_scale scale;  // that divides values which go from 16 bits to 8
};

struct Rotary {
  const uint16_t *cos, *sin;
  Element type;
  int dim;
  int last_position;
  bool interleaved;
  bool queries_advance;  // else all have the first one's position
};

struct MoveParams {
  Move moves[kMostMoves];
  int move_count;
  int blocks;
  schedule::Lengths lengths;
  schedule::Schedule rows;     // the chunks of every route but kAppend
  const int32_t* packed_keys;  // each sequence's first gathered row; null where that is its own
  schedule::Side new_keys;
  Scales scales;
  Layout cache;
  Rotary rotary;

  FMHA_HOST_DEVICE int appended_chunks() const {
    return lengths.count * ceil_div(new_keys.longest, kChunkRows);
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
