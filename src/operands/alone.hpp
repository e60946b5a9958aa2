// One sequence of a forward problem as a batch of its own.
#pragma once

#include "operands/operands.hpp"

namespace fmha {

// Its bounds are tight, and it shares nothing. The same flags would draw other inputs for it.
Problem problem_alone(const Problem& whole, std::int64_t sequence);

// Those of `alone`, which problem_alone() has made of that sequence, with the values of `whole`.
Operands operands_alone(const Operands& whole, std::int64_t sequence, const Problem& alone);

}  // namespace fmha
