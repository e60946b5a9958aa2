// The scales of 8-bit tensors: a range over the type's largest number.
#pragma once

#include <optional>

#include "operands/operands.hpp"

namespace fmha {

// The range of Q, K, V or dO in 8 bits, where the flags set it.
std::optional<double> given_range(const Problem& problem, Role role);

// A range of 0, as that of a tensor of zeros is, gives 1.
float scale_for(Element element, double range);

// Once the inputs have theirs: gives O and the appended rows their scales, and fills Role::kScales.
void share_scales(Operands& operands);

}  // namespace fmha
