// Eigen's second opinion on another implementation of the reference, where all of Eigen is too
// slow.
#pragma once

#include <cstdint>

#include "reference/reference.hpp"

namespace fmha {

// These recompute the first rows, the last rows and a run drawn from `seed`, and throw
// std::runtime_error where the result differs.
void spot_check(const reference::Attention& attention, const reference::Forward& forward,
                std::uint64_t seed);
void spot_check(const reference::Attention& attention, const reference::Forward& forward,
                const reference::Backward& backward, std::uint64_t seed);

}  // namespace fmha
