#include "portable/families.hpp"
#include "portable/repair_plan.hpp"

namespace fmha::kernels::portable {
namespace {

class ForwardPlan final : public RowPlan {
 public:
  ForwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
              Workspace& workspace)
      : RowPlan(instance, problem, gpu, workspace) {}

  void run(const Buffers& buffers, void* stream) const override {
    Params params{};
    run_forward(buffers, params, stream);
  }
};

class BackwardPlan final : public RowPlan {
 public:
  BackwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
               Workspace& workspace)
      : RowPlan(instance, problem, gpu, workspace),
        machine_(*gpu.machine),
        repair_(problem, gpu, workspace) {
    machine_.load(instance.before);
    machine_.load(instance.after);
    schedule::Tiling keys = tiling_of(schedule::Over::kKeys, instance.keys, instance.rows,
                                      static_cast<int>(problem.h_k), gpu);
    keys.ascending = true;
    key_grid_ = grid_of(scheduler.add(keys, workspace), gpu);
    const uint64_t records = rows.tiles * problem.h;
    sums_ = workspace.reserve<float>(records * instance.rows * instance.head_dim);
    statistics_ = workspace.reserve<float>(records * instance.rows * 2);
    far_lse_ = workspace.reserve<Lse>(problem.b * problem.h * problem.s);
    takes_turns_ = problem.deterministic != 0 && records > 0;
    counters_ = workspace.reserve<int>(takes_turns_ ? records + 1 : 0);
  }

  void run(const Buffers& buffers, void* stream) const override {
    BackwardParams params{};
    describe_backward(problem, scheduler.bounds(), buffers, params);
    params.row_grid = row_grid;
    params.key_grid = key_grid_;
    params.dq_sums = sums_.in(buffers);
    params.statistics = statistics_.in(buffers);
    params.far_lse = far_lse_.in(buffers);
    params.overflowed = repair_.flag(buffers);
    if (takes_turns_) {
      params.ticket = counters_.in(buffers);
      params.turns = params.ticket + 1;
    }
    scheduler.run(buffers, {&params.row_grid.schedule, &params.key_grid.schedule}, stream);
    scheduler.launch(buffers, instance.before, row_grid.blocks, &params, stream);
    machine_.launch(instance.main, key_grid_.blocks, &params, stream);
    machine_.launch(instance.after, row_grid.blocks, &params, stream);
    repair_.run(problem, buffers, params.far_lse, stream);
  }

 private:
  const Machine& machine_;
  RepairPlan repair_;
  Grid key_grid_{};
  Region<float> sums_, statistics_;
  Region<Lse> far_lse_;
  Region<int> counters_;
  bool takes_turns_ = false;
};

std::string forward_refusal(const fmha_problem& problem) {
  return problem.scaling == FMHA_PER_PAGE ? "only the decode kernel takes scales per page" : "";
}

}  // namespace

const Family kForwardFamily = {"matrix cores", FMHA_FORWARD,           kTier,
                               cost,           make_plan<ForwardPlan>, forward_refusal};
const Family kBackwardFamily = {"matrix cores", FMHA_BACKWARD, kTier, cost,
                                make_plan<BackwardPlan>};

}  // namespace fmha::kernels::portable
