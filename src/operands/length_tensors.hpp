// The tensors that hold a problem's lengths in device memory.
#pragma once

#include "operands/roles.hpp"

namespace fmha {

// One of lengths_of(problem).
Tensor length_tensor(const Problem& problem, Role role);

// The same buffers cut into other sequences, none of them longer, for a plan's first run. Each
// appends the rows that the problem's does, or none, so the cache stays as it is, and a shared
// prefix is still shared.
Problem with_other_lengths(Problem problem);

}  // namespace fmha
