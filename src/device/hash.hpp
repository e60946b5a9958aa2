// A counter-based hash for host and device code.
#pragma once

#include <cstdint>

#if defined(__CUDACC__) || defined(__HIP__)
#define FMHA_ANYWHERE __attribute__((host, device))
#else
#define FMHA_ANYWHERE
#endif

namespace fmha {

// Output `index` of the SplitMix64 generator seeded with `key`. One-to-one in either argument.
FMHA_ANYWHERE constexpr std::uint64_t hash_at(std::uint64_t key, std::uint64_t index) {
  std::uint64_t x = key + (index + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

}  // namespace fmha
