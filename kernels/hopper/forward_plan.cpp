#include <algorithm>
#include <cmath>
#include <numbers>

#include "hopper/empty_plan.hpp"
#include "hopper/families.hpp"
#include "hopper/persistent_plan.hpp"

namespace fmha::kernels::hopper {
namespace {

Tiling tiling_of(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  return {band_of(problem), static_cast<int>(problem.b * problem.h), instance.rows, instance.keys,
          gpu.sm_count};
}

class ForwardPlan final : public PersistentPlan {
 public:
  ForwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu)
      : PersistentPlan(instance, problem), write_lse_(problem.write_lse != 0) {
    const Tiling tiling = tiling_of(instance, problem, gpu);
    params_.band = tiling.band;
    params_.heads = static_cast<int>(problem.h);
    params_.group_size = static_cast<int>(problem.h / problem.h_k);
    params_.schedule = make_schedule(tiling, params_.group_size);
    params_.scale = static_cast<float>(std::abs(problem.scale) * std::numbers::log2e);
    params_.negate = problem.scale < 0 ? 0x80008000U : 0;
  }

 private:
  void run(const fmha_buffers& buffers, void* stream) override {
    maps.update(params_.q, buffers.q, shapes.q, instance.rows);
    maps.update(params_.k, buffers.k, shapes.k, instance.keys);
    maps.update(params_.v, buffers.v, shapes.v, instance.keys);
    maps.update(params_.o, buffers.o, shapes.o, kWarpRows);
    params_.lse = write_lse_ ? buffers.lse : nullptr;
    gpu_machine().launch(instance.main, blocks, &params_, stream, Start::kInOrder);
  }

  ForwardParams params_{};
  bool write_lse_;
};

double cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  constexpr double kTileOverhead = 0.3;
  if (has_no_scores(problem)) return 0;
  return estimate_steps(tiling_of(instance, problem, gpu), kTileOverhead, 1) * instance.rows *
         instance.keys / instance.speed;
}

std::unique_ptr<Plan> plan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  if (has_no_scores(problem)) return plan_empty(problem);
  return std::make_unique<ForwardPlan>(instance, problem, gpu);
}

}  // namespace

const Family kForwardFamily = {kDesign, FMHA_FORWARD, kTier, cost, plan};

}  // namespace fmha::kernels::hopper
