#pragma once

#include "base/element.hpp"

namespace fmha::kernels {

// From here on, a log-sum-exp in one float fixes its row's probabilities to no better than 2^-9.
// Under a bias of -1e9 it has lost the logarithm of the sum altogether.
inline constexpr float kFarLse = 32768;

FMHA_HOST_DEVICE bool is_far(float lse) {
  return __builtin_fabsf(lse) >= kFarLse && is_finite(lse);
}

// A row's natural log-sum-exp, in two terms that lose nothing however large the first is.
struct alignas(8) Lse {
  float offset = -kInfinity;  // near the row's largest score
  float log_sum = 0;          // of exp(score - offset)

  FMHA_HOST_DEVICE float value() const { return offset + log_sum; }

  // The logarithm of a score's probability.
  FMHA_HOST_DEVICE float normalise(float score) const { return score - offset - log_sum; }

  // The logarithm of this sum, under a higher offset.
  FMHA_HOST_DEVICE float under(float higher) const { return offset - higher + log_sum; }
};

}  // namespace fmha::kernels
