#include <algorithm>
#include <cmath>

#include "hopper/empty_plan.hpp"
#include "hopper/families.hpp"
#include "hopper/persistent_plan.hpp"

namespace fmha::kernels::hopper {
namespace {

// The least code of a row's largest weight. It is no smaller than the row's mean, which gets this.
double mean_weight(const fmha_problem& problem) {
  const double largest = largest_of(static_cast<Element>(problem.input_type));
  return problem.weight_range == 0 ? 1 : std::max(largest / problem.weight_range, 1.0);
}

// The weight of a covered block's highest score: an 8-bit number, so that one key alone gives V
// exactly, and the largest power of two where that will do.
double top_weight(const fmha_problem& problem) {
  const double largest = largest_of(static_cast<Element>(problem.input_type));
  const double power = std::ldexp(1, std::ilogb(largest));
  return mean_weight(problem) <= power ? power : largest;
}

Design design_of(const Instance& instance, const fmha_problem& problem) {
  const double tile_cycles = 0.2 * instance.rows * instance.value_dim;
  const Costs costs = costs_of(instance, instance.rows * instance.keys,
                               instance.head_dim + instance.value_dim, tile_cycles);
  Design design = {.passes = {{Job::kQueries, instance.rows, instance.keys, costs}},
                   .cuts = problem.num_splits != 1};
  if (!backends::is_narrow(instance.type)) return design;
  design.strip_keys = kStripBytes / instance.value_dim;
  constexpr double kIdleGroupSaves = 0.19;  // of a step
  for (int idle = instance.rows / kGroupRows - 1; idle > 0; --idle) {
    design.passes.front().thin.push_back(
        {costs.step * (1 - idle * kIdleGroupSaves), costs.task, costs.part});
  }
  return design;
}

// A 16-bit kernel reads only the Params.
class ForwardPlan final : private NarrowParams, public PersistentPlan {
 public:
  ForwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu)
      : NarrowParams(),
        PersistentPlan(instance, problem, gpu, design_of(instance, problem), *this),
        write_lse_(problem.write_lse != 0) {
    if (value_copy.count == 0) return;
    values = value_copy;
    top_log2 = static_cast<float>(std::log2(top_weight(problem)));
    mean_weight = static_cast<float>(hopper::mean_weight(problem));
    narrow_output = backends::is_narrow(problem.output_type) ? 1 : 0;
  }

  uint64_t workspace_bytes() const override {
    return PersistentPlan::workspace_bytes() + uint64_t{kStripBytes} * values.count;
  }

 private:
  void run(const fmha_buffers& buffers, void* stream) override {
    NarrowParams& params = *this;
    bind(buffers, instance.rows, instance.keys, params);
    maps.update(params.o, buffers.o, shapes.o, kWarpRows);
    params.lse = write_lse_ ? buffers.lse : nullptr;
    params.values.data = static_cast<const unsigned char*>(buffers.v);
    params.values.copy =
        static_cast<unsigned char*>(buffers.workspace) + PersistentPlan::workspace_bytes();
    params.scales = buffers.scales;
    launch(&params, stream);
  }

  bool write_lse_;
};

double cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  constexpr double kColdSteps = 2;  // to fill and drain the pipeline once
  const Design design = design_of(instance, problem);
  return make_agenda(problem, design, gpu.sm_count).cycles +
         kColdSteps * design.passes.front().costs.step;
}

std::unique_ptr<Plan> plan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  if (has_no_scores(problem)) return plan_empty(problem);
  return std::make_unique<ForwardPlan>(instance, problem, gpu);
}

}  // namespace

const Family kForwardFamily = {"wgmma, TMA", FMHA_FORWARD, kTier, cost, plan, refusal};

}  // namespace fmha::kernels::hopper
