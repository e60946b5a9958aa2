// Attention and its envelope from docs/internals/envelope.md: one row at a time, all in float64.
#pragma once

#include "sample.hpp"

namespace fmha::reference::testing {

// What stands for the size of a dot product's terms: |a| |b|^T, or the reference's bound on it.
enum class Magnitude { kProduct, kRowLengths };

// Leaves the leeways of gain at 0.
Answer brute_force(const Sample& sample, Magnitude magnitude = Magnitude::kRowLengths);

}  // namespace fmha::reference::testing
