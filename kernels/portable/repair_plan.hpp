#pragma once

#include "portable/setup.hpp"

namespace fmha::kernels::portable {

// The launch of repair.cuh, which follows any family's backward in fp16.
class RepairPlan {
 public:
  static bool is_needed(const fmha_problem& problem) { return problem.input_type == FMHA_FP16; }

  RepairPlan(const fmha_problem& problem, const Gpu& gpu);

  // What the backward sets where a gradient is not finite. It is 0 between launches.
  int* flag() const { return params_.overflowed; }

  // `far_lse` is what that backward has written.
  void run(const fmha_buffers& buffers, Lse* far_lse, void* stream);

 private:
  Instance instance_{};
  BackwardParams params_{};
  Setup setup_;
  Tables tables_;
};

}  // namespace fmha::kernels::portable
