// The envelope, straight from the formulas of docs/internals/envelope.md.
#pragma once

#include "sample.hpp"

namespace fmha::reference::testing {

// What stands for the size of a dot product's terms: |a| |b|^T, or the reference's bound on it.
enum class Magnitude { kProduct, kRowLengths };

// The values are the brute force's. Leaves the leeways of gain at 0.
Answer by_formulas(const Sample& sample, Magnitude magnitude = Magnitude::kRowLengths);

}  // namespace fmha::reference::testing
