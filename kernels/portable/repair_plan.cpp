#include "portable/repair_plan.hpp"

#include <algorithm>

namespace fmha::kernels::portable {
namespace {

Instance repairing(const Machine& machine) {
  Instance instance{};
  instance.rows = instance.keys = 16 * kRepairWarps;
  instance.main = machine.repairer();
  return instance;
}

}  // namespace

RepairPlan::RepairPlan(const fmha_problem& problem, const Gpu& gpu)
    : instance_(repairing(*gpu.machine)), setup_(instance_, problem, gpu, params_) {
  setup_.describe_backward(problem, params_);
  params_.overflowed = tables_.upload(*gpu.machine, std::vector<int>(2));
  params_.ticket = params_.overflowed + 1;
  // Nearly every launch only reads the flag, so it is one wave of blocks.
  params_.row_grid.blocks = params_.key_grid.blocks =
      std::min(std::max(params_.row_grid.blocks, params_.key_grid.blocks), gpu.sm_count);
}

void RepairPlan::run(const fmha_buffers& buffers, Lse* far_lse, void* stream) {
  setup_.bind_backward(buffers, params_);
  params_.far_lse = far_lse;
  setup_.launch(instance_.main, params_.row_grid, &params_, stream);
}

}  // namespace fmha::kernels::portable
