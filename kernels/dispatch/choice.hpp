#pragma once

#include "dispatch/instance.hpp"

namespace fmha::kernels {

// The instance that should be fastest on this problem, or the one called `name` if that is not
// null. Throws Unsupported with the reason.
const Instance& choose(std::span<const Instance* const> instances, const fmha_problem& problem,
                       const char* name, const Gpu& gpu);

}  // namespace fmha::kernels
