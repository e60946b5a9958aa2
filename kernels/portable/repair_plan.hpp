#pragma once

#include "portable/setup.hpp"

namespace fmha::kernels::portable {

// The launch of repair.cuh, which follows any family's backward in fp16. For other types it is
// none.
class RepairPlan {
 public:
  RepairPlan(const fmha_problem& problem, const Gpu& gpu, Workspace& workspace);

  // What the backward sets to schedule::kFlagSet where a gradient is not finite.
  uint32_t* flag(const Buffers& buffers) const { return &state_.in(buffers)->overflowed; }

  // `far_lse` is what that backward has written.
  void run(const fmha_problem& problem, const Buffers& buffers, Lse* far_lse, void* stream) const;

 private:
  const Machine& machine_;
  int blocks_ = 0;
  Region<RepairState> state_;
};

}  // namespace fmha::kernels::portable
