// What sets an input apart from random numbers. Each test stops at the first row that fails it.
#pragma once

#include "reference/setup.hpp"

namespace fmha::reference {

// Fewer rows or columns than this lie in a plane by chance.
inline constexpr Index kLeastForPlane = 4;

// Whether each true value is within that share of an integer.
bool holds_integers(const Tensor& x, double tolerance);

// Whether the rows fill one plane, as pieces of one sine wave do.
bool spans_a_plane(const Tensor& x, bool has_8_bits);

}  // namespace fmha::reference
