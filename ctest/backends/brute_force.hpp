// What a trial should give, score by score from docs/reference/features.md.
#pragma once

#include <vector>

#include "trial.hpp"

namespace fmha::test {

// Beside each exact value, the sum of its terms' sizes: rounding every term to relative precision u
// moves the value by at most u times that.
struct Exact {
  std::vector<double> value, mass;
};

// Rows outside all sequences are NaN.
struct Answer {
  Exact o, dq, dk, dv, dbias;
  std::vector<double> lse;
};

Answer brute_force(const Trial& trial);

}  // namespace fmha::test
