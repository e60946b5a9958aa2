// The features, as changes to a plain problem.
#pragma once

#include <cstdint>
#include <span>

#include "problem/problem.hpp"

namespace fmha::testing {

inline constexpr std::uint32_t kAllFeatures = ~0U;

struct Variation {
  const char* name;
  std::uint32_t feature;  // the fmha_feature that a kernel needs for it
  void (*change)(Problem&);

  Problem applied_to(Problem problem) const {
    change(problem);
    return problem;
  }
};

// Sequences take their lengths from s and s_k, and some of them are empty.
std::span<const Variation> variations();

// With most of these features at once, and with every one of them for seed 0.
Problem mixed(Problem problem, std::uint32_t features, std::uint64_t seed);

}  // namespace fmha::testing
