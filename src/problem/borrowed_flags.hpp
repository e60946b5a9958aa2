// Flags of ck_tile and of CUTLASS's example 77 that are not among a problem's own. Each is a
// shorthand for those, or asks for something that no backend has.
#pragma once

#include <span>

#include "problem/flags.hpp"

namespace fmha {

// They end problem_flags().
std::span<const ProblemFlag> borrowed_flags();

}  // namespace fmha
