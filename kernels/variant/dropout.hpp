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

  static Dropout of(const fmha_problem& problem);

  void bind(const fmha_buffers& buffers) {
    if (in_memory != 0) state = buffers.drop_state;
  }
};

}  // namespace fmha::kernels
