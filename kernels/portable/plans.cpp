#include "portable/families.hpp"
#include "portable/setup.hpp"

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
      : setup_(instance, problem, gpu, params_), write_dbias_(problem.write_dbias != 0) {
    gpu.machine->load(instance.before);
    gpu.machine->load(instance.after);
    params_.d_o = tensor_of(problem.d_o);
    params_.dq = tensor_of(problem.dq);
    params_.dk = tensor_of(problem.dk);
    params_.dv = tensor_of(problem.dv);
    params_.dbias = tensor_of(problem.dbias);
    params_.bias_columns = static_cast<int>(problem.bias_columns);
    params_.key_grid = setup_.key_grid(static_cast<int>(problem.h_k));
    const uint64_t records = params_.row_grid.order.count();
    sums_ = records * instance.rows * instance.head_dim;
    statistics_ = records * instance.rows * 2;
    counters_ = problem.deterministic != 0 && records > 0 ? records + 1 : 0;
  }

  uint64_t workspace_bytes() const override { return 4 * (sums_ + statistics_ + counters_); }

  void run(const fmha_buffers& buffers, void* stream) override {
    setup_.bind(buffers, params_);
    point(params_.d_o, buffers.d_o);
    point(params_.dq, buffers.dq);
    point(params_.dk, buffers.dk);
    point(params_.dv, buffers.dv);
    point(params_.dbias, write_dbias_ ? buffers.dbias : nullptr);
    params_.dq_sums = static_cast<float*>(buffers.workspace);
    params_.statistics = params_.dq_sums + sums_;
    if (counters_ > 0) {
      params_.ticket = reinterpret_cast<int*>(params_.statistics + statistics_);
      params_.turns = params_.ticket + 1;
    }
    const Instance& instance = setup_.instance();
    setup_.launch(instance.before, params_.row_grid, &params_, stream);
    setup_.launch(instance.main, params_.key_grid, &params_, stream);
    setup_.launch(instance.after, params_.row_grid, &params_, stream);
  }

 private:
  BackwardParams params_{};
  Setup setup_;
  bool write_dbias_;
  uint64_t sums_ = 0;  // these count words of the workspace
  uint64_t statistics_ = 0;
  uint64_t counters_ = 0;
};

}  // namespace

const Family kForwardFamily = {"matrix cores", FMHA_FORWARD, kTier, cost, make_plan<ForwardPlan>};
const Family kBackwardFamily = {"matrix cores", FMHA_BACKWARD, kTier, cost,
                                make_plan<BackwardPlan>};

}  // namespace fmha::kernels::portable
