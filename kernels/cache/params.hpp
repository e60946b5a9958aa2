// What the host and the kernel that moves rows agree on.
#pragma once

#include "cache/map.hpp"
#include "common/element.hpp"

namespace fmha::kernels::cache {

inline constexpr int kChunkRows = 16;  // of all heads; a block takes one chunk at a time
inline constexpr int kMostMoves = 3;

struct Sequence {
  int batch;
  int first_query, queries;
  int first_key, keys;
  int first_gathered;  // its first row in the workspace's K and V
};

// Which of a sequence's rows move, and between which kinds of place.
enum class Route : uint8_t {
  kQueries,  // to the same place in another tensor
  kAppend,   // from the sequence's batch entry of new rows to the end of its keys
  kGather,   // from its keys to its rows of the workspace
};

FMHA_HOST_DEVICE int rows_moved(Route route, const Sequence& sequence, int new_keys) {
  if (route == Route::kAppend) return new_keys;
  return route == Route::kQueries ? sequence.queries : sequence.keys;
}

struct Tensor {
  void* data;
  fmha_strides strides;
};

struct Move {
  Route route;
  bool rotates;
  Tensor from, to;
  int heads, columns;
  int chunks;               // of all sequences
  const int* first_chunks;  // of each sequence; null where all have as many
};

struct Rotary {
  const uint16_t *cos, *sin;
  int dim;
  bool interleaved;
  bool queries_advance;  // else all have the first one's position
};

struct MoveParams {
  Move moves[kMostMoves];
  int move_count;
  int blocks;
  const Sequence* sequences;  // null where each batch entry is like the first
  Sequence first;
  int sequence_count;
  int new_keys;
  Element type;
  Layout cache;
  Rotary rotary;
};

}  // namespace fmha::kernels::cache
