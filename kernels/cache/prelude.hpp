// The launches before a forward kernel. The first appends new keys and values, and turns Q into the
// workspace. The second gathers K and V there, for a kernel that cannot read them where they lie.
#pragma once

#include "cache/remainder.hpp"
#include "runtime/family.hpp"

namespace fmha::kernels::cache {

// The instance's own plan where the problem needs neither launch.
std::unique_ptr<Plan> plan_with_prelude(const Instance& instance, const fmha_problem& problem,
                                        const Gpu& gpu, Workspace& workspace);

}  // namespace fmha::kernels::cache
