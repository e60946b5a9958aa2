#include "portable/repair_plan.hpp"

#include <algorithm>

namespace fmha::kernels::portable {

RepairPlan::RepairPlan(const fmha_problem& problem, const Gpu& gpu, Workspace& workspace)
    : machine_(*gpu.machine) {
  if (problem.input_type != FMHA_FP16) return;
  machine_.load(*machine_.common().repairer);
  state_ = workspace.reserve<RepairState>(1);
  // Nearly every launch only reads the flag, so it is one wave of blocks.
  const int64_t rows = problem.b * problem.h * std::max(problem.s, problem.s_k);
  blocks_ =
      static_cast<int>(std::min<int64_t>((rows + kRepairRows - 1) / kRepairRows, gpu.sm_count));
}

void RepairPlan::run(const fmha_problem& problem, const Buffers& buffers, Lse* far_lse,
                     void* stream) const {
  if (blocks_ == 0) return;
  BackwardParams params{};
  describe_backward(problem, schedule::Bounds(problem), buffers, params);
  params.far_lse = far_lse;
  params.overflowed = flag(buffers);
  params.repaired = &state_.in(buffers)->repaired;
  params.row_grid.blocks = blocks_;
  machine_.launch(*machine_.common().repairer, blocks_, &params, stream, Start::kEarly);
}

}  // namespace fmha::kernels::portable
