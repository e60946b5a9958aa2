#include <optional>

#include "portable/families.hpp"
#include "portable/repair_plan.hpp"

namespace fmha::kernels::portable {
namespace {

class ForwardPlan final : public Plan {
 public:
  ForwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu)
      : setup_(instance, problem, gpu, params_) {}

  void run(const fmha_buffers& buffers, void* stream) override {
    setup_.bind(buffers, params_);
    setup_.launch(setup_.instance().main, params_.row_grid, &params_, stream);
  }

 private:
  Params params_{};
  Setup setup_;
};

class BackwardPlan final : public Plan {
 public:
  BackwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu)
      : setup_(instance, problem, gpu, params_) {
    gpu.machine->load(instance.before);
    gpu.machine->load(instance.after);
    setup_.describe_backward(problem, params_);
    if (RepairPlan::is_needed(problem)) params_.overflowed = repair_.emplace(problem, gpu).flag();
    const uint64_t records = params_.row_grid.order.count();
    sums_ = records * instance.rows * instance.head_dim;
    statistics_ = records * instance.rows * 2;
    far_lse_ = problem.b * problem.h * problem.s * sizeof(Lse) / 4;
    counters_ = problem.deterministic != 0 && records > 0 ? records + 1 : 0;
  }

  uint64_t workspace_bytes() const override {
    return 4 * (sums_ + statistics_ + far_lse_ + counters_);
  }

  void run(const fmha_buffers& buffers, void* stream) override {
    setup_.bind_backward(buffers, params_);
    params_.dq_sums = static_cast<float*>(buffers.workspace);
    params_.statistics = params_.dq_sums + sums_;
    params_.far_lse = reinterpret_cast<Lse*>(params_.statistics + statistics_);
    if (counters_ > 0) {
      params_.ticket = reinterpret_cast<int*>(params_.statistics + statistics_ + far_lse_);
      params_.turns = params_.ticket + 1;
    }
    const Instance& instance = setup_.instance();
    setup_.launch(instance.before, params_.row_grid, &params_, stream);
    setup_.launch(instance.main, params_.key_grid, &params_, stream);
    setup_.launch(instance.after, params_.row_grid, &params_, stream);
    if (repair_) repair_->run(buffers, params_.far_lse, stream);
  }

 private:
  BackwardParams params_{};
  Setup setup_;
  std::optional<RepairPlan> repair_;
  uint64_t sums_ = 0;  // these count words of the workspace
  uint64_t statistics_ = 0;
  uint64_t far_lse_ = 0;
  uint64_t counters_ = 0;
};

}  // namespace

const Family kForwardFamily = {"matrix cores", FMHA_FORWARD, kTier, cost, make_plan<ForwardPlan>};
const Family kBackwardFamily = {"matrix cores", FMHA_BACKWARD, kTier, cost,
                                make_plan<BackwardPlan>};

}  // namespace fmha::kernels::portable
