// The launches before a forward kernel. The first appends new keys and values, and turns Q into the
// workspace. The second copies V there by rows, for a kernel that cannot read its columns.
#pragma once

#include "cache/remainder.hpp"
#include "runtime/family.hpp"

namespace fmha::kernels::cache {

// `main` is the plan of the remainder's problem, and the result where that needs neither launch.
std::unique_ptr<Plan> plan_with_prelude(std::unique_ptr<Plan> main, const fmha_problem& problem,
                                        const Remainder& remainder, const Gpu& gpu,
                                        Workspace& workspace);

}  // namespace fmha::kernels::cache
