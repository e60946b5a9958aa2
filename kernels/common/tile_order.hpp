// The order in which persistent blocks take tiles.
#pragma once

#include "common/portability.hpp"

namespace fmha::kernels {

struct TileIndex {
  int head;  // over the whole batch
  int tile;
};

// Heads go in groups, small enough that what their tiles share stays in L2. Within a group the
// longest tiles of all its heads go first, so that short ones fill the gaps at the end. The last
// group alone decides how evenly the launch ends, and may be larger than the others.
struct TileOrder {
  int heads;
  int tiles;        // per head
  int group_heads;  // of every group but the last
  int last_group;   // its first head, a multiple of group_heads
  bool descending;  // the longest tile of a head is its last

  FMHA_HOST_DEVICE constexpr int count() const { return heads * tiles; }

  FMHA_HOST_DEVICE constexpr TileIndex at(int position) const {
    const bool last = position >= last_group * tiles;
    const int first_head = last ? last_group : position / (group_heads * tiles) * group_heads;
    const int size = last ? heads - last_group : group_heads;
    const int within = position - first_head * tiles;
    const int rank = within / size;
    return {first_head + within - rank * size, descending ? tiles - 1 - rank : rank};
  }
};

}  // namespace fmha::kernels
