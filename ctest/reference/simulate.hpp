// A sample through the simulated kernel.
#pragma once

#include "sample.hpp"
#include "selftest/simulated/attention.hpp"

namespace fmha::reference::testing {

using selftest::Flaw;
using selftest::simulated::Design;
using selftest::simulated::Tanh;

struct Kernel {
  Design design = {};
  const Outputs* given = nullptr;  // backward reads this O and LSE, and not the kernel's own

  // Faults: one in its arithmetic, and those in what it is given or gives back.
  Flaw flaw = Flaw::kNone;
  double scale_factor = 1, slope_factor = 1, dbias_factor = 1;
  bool drops_last_head = false;  // of each group, from the gradients
};

Outputs simulate(const Sample& sample, const Kernel& kernel);

}  // namespace fmha::reference::testing
