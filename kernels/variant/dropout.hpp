// The dropout mask of docs/reference/features.md.
#pragma once

#include "common/philox.hpp"
#include "fmha/backend.h"

namespace fmha::kernels {

struct Dropout {
  uint32_t thresholds;  // the 256ths that are dropped, in each byte; 0 is no dropout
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
};

}  // namespace fmha::kernels
