// The rules of -v_in_k, -topk and -kv_prec=fp8_ds_mla, and the sizes of that cache.
#pragma once

#include <optional>
#include <string>

#include "problem/problem.hpp"

namespace fmha {

// A row of the fp8 latent cache has its codes, a float for each tile of those, and the rest in
// bf16.
struct LatentRow {
  static constexpr std::int64_t kColumns = 576, kCodes = 512, kTile = 128;
  static constexpr std::int64_t kScalesOffset = kCodes;
  static constexpr std::int64_t kRopeOffset = kScalesOffset + kCodes / kTile * 4;
  static constexpr std::int64_t kBytes = kRopeOffset + (kColumns - kCodes) * 2;
};

inline constexpr const char* kLatentPrecision = "fp8_ds_mla";  // vLLM's name for it

// In all the lists of -topk together. They are drawn to count a problem's work.
inline constexpr double kMostListEntries = 0x1p30;

// For a problem whose lengths are valid.
std::optional<std::string> why_latent_clashes(const Problem& problem);

}  // namespace fmha
