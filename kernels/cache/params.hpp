// What the host and the kernel that moves rows agree on.
#pragma once

#include "base/element.hpp"
#include "cache/map.hpp"
#include "schedule/schedule.hpp"

namespace fmha::kernels::cache {

inline constexpr int kChunkRows = 16;  // of all heads; a block takes one chunk at a time
inline constexpr int kMostMoves = 3;

// Which of a sequence's rows move, and between which kinds of place.
enum class Route : uint8_t {
  kQueries,  // to the same place in another tensor
  kAppend,   // from the sequence's batch entry of new rows to the end of its keys
  kGather,   // from its keys to its rows of the workspace
};

FMHA_HOST_DEVICE int rows_moved(Route route, const Band& band, int new_keys) {
  if (route == Route::kAppend) return band.columns >= new_keys ? new_keys : 0;
  return route == Route::kQueries ? band.rows : band.columns;
}

struct Tensor {
  const void* data;
  fmha_strides strides;
};

struct Move {
  Route route;
  bool rotates;
  Tensor from, to;
  int heads, columns;
};

struct Rotary {
  const uint16_t *cos, *sin;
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
  int new_keys;
  Element type;
  Layout cache;
  Rotary rotary;

  FMHA_HOST_DEVICE int appended_chunks() const {
    return lengths.count * ceil_div(new_keys, kChunkRows);
  }
};

}  // namespace fmha::kernels::cache
