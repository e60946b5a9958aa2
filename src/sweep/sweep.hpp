#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "problem/problem.hpp"
#include "sweep/flags.hpp"
#include "sweep/suite.hpp"

namespace fmha {

inline constexpr std::size_t kMaxCases = 1'000'000;
inline constexpr std::size_t kMaxLengths = 1 << 24;     // in the lists of all cases together
inline constexpr std::size_t kMaxTextBytes = 32 << 20;  // of long values, counted for every case

// What -seed=0 stands for in one run.
std::uint64_t draw_seed();

// For each set of the suite, the product of its lists, with `overrides` in place of its own flags.
// The direction varies fastest, and a case that has already appeared is left out. A seed of 0
// becomes `drawn_seed`. The file of -load supplies the flags that nothing else does. Throws
// UsageError.
std::vector<Problem> expand(const Suite& suite, const Flags& overrides, std::uint64_t drawn_seed);

}  // namespace fmha
