// Reads the keys that sequences share only once. One forward takes all queries, as a single
// sequence, through the prefix. Another takes each sequence through its own keys, and a third
// launch merges the two.
#pragma once

#include <functional>

#include "runtime/family.hpp"

namespace fmha::kernels::cache {

// Whether this plan can take the problem of a Remainder, and is faster on it.
bool gains_by_sharing(const fmha_problem& problem, const Gpu& gpu);

// `plan_part` is called for the prefix, and then for the own keys.
using PartPlanner = std::function<std::unique_ptr<Plan>(const fmha_problem&)>;
std::unique_ptr<Plan> plan_with_shared_prefix(const fmha_problem& problem,
                                              const PartPlanner& plan_part, const Gpu& gpu,
                                              Workspace& workspace);

}  // namespace fmha::kernels::cache
