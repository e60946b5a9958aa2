// The rule of docs/reference/validation.md, on a test's grids.
#pragma once

#include "sample.hpp"

namespace fmha::reference::testing {

inline constexpr double kMaxZ = 8;
inline constexpr double kMaxRms = 1.25;
inline constexpr double kMaxGain = 0.25;

struct Errors {
  double max = 0, rms = 0, slope = 0, gain = 0;
};

Errors judge(const Sample& sample, const Outputs& got, const Answer& want, Which which);

}  // namespace fmha::reference::testing
