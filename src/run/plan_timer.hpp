#pragma once

#include <optional>
#include <set>

#include "run/plan.hpp"

namespace fmha {

// Measures `plan_ms`, at little cost even where a plan takes seconds.
class PlanTimer {
 public:
  // The median of a few more plans like this one; empty if the backend refuses them. A slow first
  // plan may only have loaded or compiled something. So it stands for itself only once the
  // backend has been seen to be as slow the second time.
  std::optional<double> median_ms(const Plan& plan, const fmha_backend* backend);

 private:
  std::set<const fmha_backend*> always_slow_;
};

}  // namespace fmha
