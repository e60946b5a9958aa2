// The values that each problem flag takes in a sweep.
#pragma once

#include <string>
#include <vector>

#include "sweep/flags.hpp"

namespace fmha {

struct FlagAxis {
  const ProblemFlag* flag;
  std::vector<std::string> values;  // each known to parse
};

// In the order of problem_flags(), and then the direction. Throws UsageError.
std::vector<FlagAxis> read_axes(const Flags& flags);

}  // namespace fmha
