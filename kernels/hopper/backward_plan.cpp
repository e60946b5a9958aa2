#include <cmath>
#include <numbers>
#include <optional>

#include "hopper/empty_plan.hpp"
#include "hopper/families.hpp"
#include "hopper/key_copy.hpp"
#include "hopper/persistent_plan.hpp"
#include "portable/repair_plan.hpp"
#include "portable/sink_plan.hpp"

namespace fmha::kernels::hopper {
namespace {

class BackwardPlan final : public PersistentPlan {
 public:
  BackwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
               Workspace& workspace)
      : PersistentPlan(instance, problem, gpu, workspace),
        repair_(problem, gpu, workspace),
        sinks_(problem, gpu, workspace) {
    const uint64_t rows = work.records() * instance.rows;
    statistics_ = workspace.reserve<float>(2 * rows);
    sums_ = workspace.reserve<float>(work.sum_bytes() / sizeof(float));
    if (!is_two_pass() && is_deterministic(instance))
      turns_ = workspace.reserve<schedule::Counter>(work.records() * kCouriers);
    if (!is_fp8()) {
      far_lse_ = workspace.reserve<Lse>(problem.b * problem.h * problem.s);
      return;
    }
    wide_rows_ = workspace.reserve<unsigned char>(rows * (instance.head_dim + instance.value_dim) *
                                                  sizeof(uint16_t));
    if (is_two_pass()) {
      wide_keys_ = workspace.reserve(
          key_copy_.emplace(static_cast<Element>(instance.type), shapes.k, gpu).bytes());
    }
  }

  void run(const Buffers& buffers, void* stream) const override {
    WithPatches<BackwardParams> params{{}, patch_maps(buffers)};  // most kernels read only the base
    if (key_copy_) {
      params.wide_k = map(wide_keys_.in(buffers), key_copy_->shape(), kTwoPassBox);
      key_copy_->make(buffers.k, wide_keys_.in(buffers), stream);
    }
    const int query_box = is_two_pass() ? kTwoPassBox : instance.rows;
    begin(buffers, query_box, is_two_pass() ? kTwoPassBox : instance.keys, params, stream);
    describe(params);
    params.o = map(buffers.o, shapes.o, query_box);
    params.d_o = map(buffers.d_o, shapes.d_o, query_box);
    params.dq = map(buffers.dq, shapes.dq, is_two_pass() ? kWarpRows : kGroupRows);
    params.dk = map(buffers.dk, shapes.dk, kWarpRows);
    params.dv = map(buffers.dv, shapes.dv, kWarpRows);
    if (params.copies_bias != 0 && params.dbias_columns > 0) {
      params.dbias = map(buffers.dbias, shapes.dbias, kWarpRows);
    }
    params.q_rows = row_pointer(buffers.q, shapes.q);
    params.k_rows = row_pointer(buffers.k, shapes.k);
    params.v_rows = row_pointer(buffers.v, shapes.v);
    params.o_rows = row_pointer(buffers.o, shapes.o);
    params.d_o_rows = row_pointer(buffers.d_o, shapes.d_o);
    params.dbias_rows = row_pointer(buffers.dbias, shapes.dbias);
    params.input_scales = buffers.scales;
    params.dq_sums = sums_.in(buffers);
    params.turns = turns_.in(buffers);
    params.statistics = statistics_.in(buffers);
    params.wide_rows = wide_rows_.in(buffers);
    params.far_lse = far_lse_.in(buffers);
    params.overflowed = repair_.flag(buffers);
    params.deltas = sinks_.deltas(buffers);
    work.launch(buffers, instance.main, &params, stream);
    repair_.run(problem, buffers, params.far_lse, stream);
    sinks_.run(problem, buffers, is_fp8() ? nullptr : params.far_lse, stream);
  }

 private:
  bool is_fp8() const { return backends::is_fp8(instance.type); }
  bool is_two_pass() const { return design_of(instance) == Design::kTwoPass; }

  // All that follows from the problem alone.
  void describe(BackwardParams& params) const {
    const auto scale = static_cast<float>(problem.scale);
    params.swept_heads = params.list.swept.value();
    params.head_dim = static_cast<int>(problem.d);
    params.value_dim = static_cast<int>(problem.d_v);
    params.dbias_columns = problem.write_dbias != 0 ? static_cast<int>(problem.bias_columns) : 0;
    params.gradient_scale = scale * params.dropout.rescale;
    // In one pass of 16 bits, LSE is where the product q . k starts from, so it is in its unit.
    params.lse_unit = is_two_pass() || is_fp8() ? std::numbers::ln2_v<float> : scale;
    params.hidden_score = !is_two_pass() && scale < 0 ? HUGE_VALF : -HUGE_VALF;
    params.fp8_o = backends::is_fp8(problem.output_type) ? 1 : 0;
  }

  portable::RepairPlan repair_;
  portable::SinkPlan sinks_;
  std::optional<KeyCopy> key_copy_;
  Region<float> statistics_, sums_;
  Region<schedule::Counter> turns_;
  Region<Lse> far_lse_;
  Region<unsigned char> wide_rows_;
  Region<std::byte> wide_keys_;
};

std::unique_ptr<Plan> plan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
                           Workspace& workspace) {
  if (has_no_scores(problem)) return plan_empty(problem, *gpu.machine);
  return std::make_unique<BackwardPlan>(instance, problem, gpu, workspace);
}

}  // namespace

const Family kBackwardFamily = {"wgmma, TMA", FMHA_BACKWARD, kTier,   cost,
                                plan,         refusal,       nullptr, true};
const Family kTwoPassFamily = {
    "wgmma, TMA, two passes", FMHA_BACKWARD, kTier, cost, plan, refusal, nullptr, true};

}  // namespace fmha::kernels::hopper
