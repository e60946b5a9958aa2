// A flash attention kernel's arithmetic, scalar by scalar: 16-bit weights, fp32 accumulators that
// truncate after every 16 terms as tensor cores do, and an exp2 that flushes subnormals.
#pragma once

#include "sample.hpp"

namespace fmha::reference::testing {

struct Kernel {
  // Choices that honest kernels make differently.
  float staleness = 0;            // how far, in powers of 2, a weight may exceed 1
  bool rounds_each_head = false;  // dK and dV, before it adds up a group
  bool scales_ds_first = false;   // before it rounds dS

  // Faults.
  double scale_factor = 1;
  bool counts_padding_key = false;  // one more key, with a score of 0 and a V of 0
  bool narrow_accumulators = false;
  bool drops_last_head = false;  // of each group, from dK and dV
};

// Backward reads this same kernel's O and LSE.
Outputs simulate(const Sample& sample, const Kernel& kernel);

}  // namespace fmha::reference::testing
