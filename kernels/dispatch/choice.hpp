#pragma once

#include "dispatch/instances.hpp"

namespace fmha::kernels {

// The best instance for a problem, or the one called `name` unless that is null. Throws Unsupported
// with the reason.
const Instance& choose(Instances instances, const fmha_problem& problem, const char* name,
                       const Gpu& gpu);

}  // namespace fmha::kernels
