#pragma once

#include "fmha/backend.h"

namespace fmha::kernels {

// Throws Unsupported where a problem's fields contradict each other, whatever instances there are.
void check_problem(const fmha_problem& problem);

}  // namespace fmha::kernels
