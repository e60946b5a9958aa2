#include <cmath>
#include <numbers>

#include "hopper/families.hpp"
#include "hopper/mapped_plan.hpp"
#include "runtime/empty_plan.hpp"

namespace fmha::kernels::hopper {
namespace {

Tiling tiling_of(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  return {band_of(problem).transposed(), static_cast<int>(problem.b * problem.h_k), instance.keys,
          instance.rows, gpu.sm_count};
}

RowPointer row_pointer(const void* data, const fmha_strides& strides) {
  return {static_cast<const uint16_t*>(data), strides.batch, strides.head, strides.row};
}

class BackwardPlan final : public MappedPlan {
 public:
  BackwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu)
      : MappedPlan(instance, problem) {
    instance.before.load();
    instance.after.load();
    const Tiling tiling = tiling_of(instance, problem, gpu);
    params_.schedule = make_schedule(tiling, 1);
    params_.band = tiling.band;
    params_.heads = static_cast<int>(problem.h);
    params_.kv_heads = static_cast<int>(problem.h_k);
    params_.group_size = params_.heads / params_.kv_heads;
    params_.row_blocks = ceil_div(static_cast<int>(problem.s), instance.rows);
    params_.value_dim = static_cast<int>(problem.d_v);
    params_.scale = static_cast<float>(problem.scale);
    params_.scale_log2 = static_cast<float>(problem.scale * std::numbers::log2e);
    params_.hidden_score = problem.scale < 0 ? HUGE_VALF : -HUGE_VALF;
    records_ = static_cast<int>(problem.b) * params_.heads * params_.row_blocks;
  }

  // For each row: the sums of dQ, LSE and delta.
  uint64_t workspace_bytes() const override {
    return padded_rows() * (instance().head_dim + 2) * sizeof(float);
  }

 private:
  uint64_t padded_rows() const { return static_cast<uint64_t>(records_) * instance().rows; }

  void bind(const fmha_buffers& buffers, const Shapes& shapes) override {
    params_.q = make_tensor_map(buffers.q, shapes.q, instance().rows);
    params_.k = make_tensor_map(buffers.k, shapes.k, instance().keys);
    params_.v = make_tensor_map(buffers.v, shapes.v, instance().keys);
    params_.d_o = make_tensor_map(buffers.d_o, shapes.d_o, instance().rows);
    params_.dq = make_tensor_map(buffers.dq, shapes.dq, instance().rows);
    params_.dk = make_tensor_map(buffers.dk, shapes.dk, kGroupRows);
    params_.dv = make_tensor_map(buffers.dv, shapes.dv, kGroupRows);
    params_.o_rows = row_pointer(buffers.o, shapes.o.strides);
    params_.d_o_rows = row_pointer(buffers.d_o, shapes.d_o.strides);
    params_.lse = buffers.lse;
    params_.dq_sums = static_cast<float*>(buffers.workspace);
    params_.statistics = params_.dq_sums + padded_rows() * instance().head_dim;
  }

  void launch(cudaStream_t stream) override {
    if (!getenv("MAIN_ONLY") || first_) instance().before.launch(records_, &params_, stream);
    instance().main.launch(blocks(), &params_, stream, Start::kEarly);
    if (!getenv("MAIN_ONLY")) instance().after.launch(records_, &params_, stream, Start::kEarly);
    first_ = false;
  }

  BackwardParams params_{};
  int records_ = 0;
  bool first_ = true;
};

double cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  constexpr double kTileOverhead = 1;
  if (has_no_scores(problem)) return 0;
  return estimate_steps(tiling_of(instance, problem, gpu), kTileOverhead) * instance.rows *
         instance.keys / instance.speed;
}

std::unique_ptr<Plan> plan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  if (has_no_scores(problem)) return plan_empty(problem);
  return std::make_unique<BackwardPlan>(instance, problem, gpu);
}

}  // namespace

const Family kBackwardFamily = {kArchitecture, kComputeCapability, kFeatures, FMHA_BACKWARD,
                                check_limits,  cost,               plan};

}  // namespace fmha::kernels::hopper
