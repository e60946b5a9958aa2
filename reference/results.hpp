// The work around the matrix products that touches the results, the same for Eigen and the GPU.
#pragma once

#include <span>

#include "reference/setup.hpp"

namespace fmha::reference {

// Their elements are not initialised, but for dbias, which starts as if all scores were hidden.
Forward allocate_forward(const Setup& setup);
Backward allocate_backward(const Setup& setup);

// Fills in all but `o` for query `i` of a head.
void finish_row(const Head& head, Index i, const SoftmaxSums& sums, Forward& forward);

// With lists, the queries scatter their shares into dK and dV. Until `finish` their sigmas hold the
// spreads, and the common sums lie here. All start at 0.
struct ScatteredSums {
  ScatteredSums(const Setup& setup, Backward& result);
  void finish(const Setup& setup, Backward& result) const;

  std::vector<float> dk_common, dv_common;
};

// For row `n` of Q, which lies in a sequence. A sink gives the others a finite LSE too.
bool sees_a_key(const Forward& forward, Index n);

// Gain's slope if every element were off by its sigma, away from 0.
double lse_leeway(const Expected& lse);

// The last step: adds the errors that whole rows and tensors share, and blanks the padding.
void conclude(const Setup& setup, Forward& result);
void conclude(const Setup& setup, const Forward& forward, std::span<const QueryFacts> facts,
              std::span<const LostDs> lost, Backward& result);

}  // namespace fmha::reference
