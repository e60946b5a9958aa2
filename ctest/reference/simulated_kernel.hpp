// A flash attention kernel's arithmetic, scalar by scalar: 16-bit weights, fp32 accumulators that
// truncate after every 16 terms as tensor cores do, and an exp2 that flushes subnormals.
// With 8-bit inputs the weights have 8 bits too, and the sums are Hopper's short ones.
#pragma once

#include "sample.hpp"

namespace fmha::reference::testing {

// tanh.approx may err by 2^-11 of its result, in any pattern.
enum class Tanh { kAccurate, kElevenBits, kAlwaysLarge, kAlwaysSmall };

struct Kernel {
  // Choices that honest kernels make differently.
  float staleness = 0;            // how far, in powers of 2, a weight may exceed 1
  bool rounds_each_head = false;  // dK and dV, before it adds up a group
  bool scales_ds_first = false;   // before it rounds dS, and takes dbias from that
  bool rescales_first = false;    // dropout's kept weights, before it rounds them
  Tanh tanh = Tanh::kAccurate;
  const Outputs* given = nullptr;  // backward reads this O and LSE, and not the kernel's own
  // The same with 8-bit inputs.
  bool widens = false;          // computes as it would in bf16
  float top_code = 1;           // of a row's largest weight, in forward
  bool levels_weights = true;   // each block's are relative to the mean so far, or to its own top
  Index summed_keys = 128;      // after which forward's short sum moves to fp32
  float one_code = 256;         // of a weight of 1, in backward
  double ds_range = 1;          // the true value of dS's largest code
  bool rounds_p_for_ds = true;  // unless it scales dS first

  // Faults.
  bool truncates_weights = false;  // of 8 bits
  double scale_factor = 1;
  bool counts_padding_key = false;  // one more key, with a score of 0 and a V of 0
  bool narrow_accumulators = false;
  bool drops_last_head = false;  // of each group, from dK and dV
  double slope_factor = 1;
  bool omits_rescale = false;
  bool omits_cap_derivative = false;
  double dbias_factor = 1;
};

Outputs simulate(const Sample& sample, const Kernel& kernel);

}  // namespace fmha::reference::testing
