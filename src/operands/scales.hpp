// The scales of 8-bit tensors: a range over the type's largest number.
#pragma once

#include <optional>

#include "operands/operands.hpp"

namespace fmha {

// The range of Q, K, V or dO in 8 bits, where the flags set it.
std::optional<double> given_range(const Problem& problem, Role role);

// A range of 0, as that of a tensor of zeros is, gives 1.
float scale_for(Element element, double range);

// Gives an input that scale, or under a finer -qscale several from that up to four times as much.
// Neighbours differ widely, so that a wrong index shows.
void draw_scales(const Problem& problem, Role role, float least, Tensor& tensor);

// Gives the rows of an input that share a scale the largest that one of them needs. `needs` has one
// for each row, and 0 for padding.
void fit_scales(const Problem& problem, Role role, const std::vector<float>& needs, Tensor& tensor);

// Fills the role that holds an input's factors, if it has any.
void share_factors(Operands& operands, Role role);

// Once the inputs have theirs: gives O its scale, and fills Role::kScales and the factors' roles.
void share_scales(Operands& operands);

// The whole scales of an input with factors, as its scale_grid(). Those that no row has are 1.
Tensor scales_in_order(const Operands& operands, Role role);

}  // namespace fmha
