#pragma once

#include <cstdint>

namespace fmha::kernels::schedule {

// In the workspace. counter.cuh explains it.
struct Counter {
  uint64_t word;
};

// The value of a flag in the workspace that is set. A stray one may only cost time.
inline constexpr uint32_t kFlagSet = 0x7f9d'7fa7;

}  // namespace fmha::kernels::schedule
