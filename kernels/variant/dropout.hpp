// The definition of dropout's mask, as docs/reference/features.md gives it. One Philox draw covers
// a group of four queries by a group of four keys. A query's slot picks the word, a key's the byte.
#pragma once

#include "common/philox.hpp"
#include "fmha/backend.h"

namespace fmha::kernels {

struct Dropout {
  static constexpr uint32_t kTopBits = 0x80808080;

  uint32_t thresholds;  // the 256ths that are dropped, in each byte
  float rescale;        // 1 over the keep probability
  uint64_t seed, offset;
  const uint64_t* state;  // replaces seed and offset unless null
  uint32_t query_groups, key_groups;
  int heads;
  int in_memory;

  // The problem has no `sequences` on the host.
  static constexpr Dropout of(const fmha_problem& p) {
    const auto groups = [&](int64_t bound, int64_t extent) {
      const int64_t longest = p.device_lengths != 0 && bound > 0 ? bound : extent;
      return static_cast<uint32_t>((longest + 15) / 16 * 4);
    };
    return {.thresholds = p.drop_256ths * 0x01010101U,
            .rescale = 256.0F / static_cast<float>(256 - p.drop_256ths),
            .seed = p.drop_seed,
            .offset = p.drop_offset,
            .state = nullptr,
            .query_groups = groups(p.max_queries, p.s),
            .key_groups = groups(p.max_keys, p.s_k),
            .heads = static_cast<int>(p.h),
            .in_memory = p.drop_256ths != 0 && p.drop_in_memory != 0 ? 1 : 0};
  }

  void bind(const fmha_buffers& buffers) {
    if (in_memory != 0) state = buffers.drop_state;
  }

  FMHA_HOST_DEVICE bool is_on() const { return thresholds != 0; }

  struct Stream {
    uint64_t seed, offset;

    FMHA_HOST_DEVICE PhiloxWords draw(uint64_t position) const {
      return philox(seed, position, offset);
    }
  };

  FMHA_HOST_DEVICE Stream stream() const {
    return {state != nullptr ? state[0] : seed, state != nullptr ? state[1] : offset};
  }

  // Queries and keys 2 g, 2 g + 1, 2 g + 8 and 2 g + 9 of every 16 are the slots of one group.
  static FMHA_HOST_DEVICE uint32_t group_of(uint32_t index) {
    return index / 16 * 4 + index % 8 / 2;
  }
  static FMHA_HOST_DEVICE uint32_t slot_of(uint32_t index) {
    return index % 2 + index % 16 / 8 * 2;
  }

  // Of a draw in the stream. The next group of keys has the next position.
  FMHA_HOST_DEVICE uint64_t position(int sequence, int head, uint32_t query_group,
                                     uint32_t key_group) const {
    const uint64_t matrix = static_cast<uint32_t>(sequence * heads + head);
    return past(matrix * query_groups + query_group) + key_group;
  }

  // How many positions some groups of queries take.
  FMHA_HOST_DEVICE uint64_t past(uint64_t groups) const { return groups * key_groups; }

  // Sets the top bit of each byte of `word` whose score is dropped: those that the threshold would
  // take past 255.
  FMHA_HOST_DEVICE uint32_t dropped_in(uint32_t word) const {
    const uint32_t low = (word & ~kTopBits) + (thresholds & ~kTopBits);
    return ((word & thresholds) | (low & (word | thresholds))) & kTopBits;
  }
};

}  // namespace fmha::kernels
