#include <algorithm>
#include <cmath>
#include <numbers>

#include "hopper/empty_plan.hpp"
#include "hopper/families.hpp"
#include "hopper/persistent_plan.hpp"

namespace fmha::kernels::hopper {
namespace {

// A tile of keys takes all its query heads. Where that leaves SMs idle, or their Q, dO and dQ sums
// would not stay in L2, the heads are divided into equal shares, whose dK and dV are added up
// afterwards.
struct Division {
  int shares;
  Tiling tiling;
  double steps;
};

Division divide(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  constexpr double kTileSteps = 1.5;         // what a tile costs beyond its own steps
  constexpr double kShareSteps = 3;          // and its fp32 partials beyond that
  constexpr int kMostTilesPerSm = 8;         // more shares fill no SM, and only add partials
  constexpr int64_t kCachedBytes = 8 << 20;  // several shares are in flight
  const int group_size = static_cast<int>(problem.h / problem.h_k);
  const int64_t cached_heads =
      std::max<int64_t>(kCachedBytes / (problem.s * instance.head_dim * 8), 1);
  Division best{0, {}, HUGE_VAL};
  for (int shares = 1; shares <= group_size; ++shares) {
    if (group_size % shares != 0 || group_size / shares > cached_heads) continue;
    const Tiling tiling{band_of(problem).transposed(),
                        static_cast<int>(problem.b * problem.h_k) * shares, instance.keys,
                        instance.rows, gpu.sm_count};
    if (best.shares > 0 && tiling.heads * tiling.tiles() > kMostTilesPerSm * gpu.sm_count) break;
    const double steps =
        estimate_steps(tiling, kTileSteps + (shares > 1 ? kShareSteps : 0), group_size / shares);
    if (steps < best.steps) best = {shares, tiling, steps};
  }
  return best;
}

RowPointer row_pointer(const void* data, const fmha_strides& strides) {
  return {static_cast<const uint16_t*>(data), strides.batch, strides.head, strides.row};
}

class BackwardPlan final : public PersistentPlan {
 public:
  BackwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu)
      : PersistentPlan(instance, problem) {
    gpu_machine().load(instance.before);
    gpu_machine().load(instance.after);
    gpu_machine().load(instance.gather);
    const Division division = divide(instance, problem, gpu);
    params_.schedule = make_schedule(division.tiling, 1);
    params_.band = division.tiling.band;
    params_.heads = static_cast<int>(problem.h);
    params_.kv_heads = static_cast<int>(problem.h_k);
    params_.shares = division.shares;
    params_.share_heads = params_.heads / params_.kv_heads / division.shares;
    params_.row_blocks = ceil_div(static_cast<int>(problem.s), instance.rows);
    params_.value_dim = static_cast<int>(problem.d_v);
    params_.scale = static_cast<float>(problem.scale);
    params_.scale_log2 = static_cast<float>(problem.scale * std::numbers::log2e);
    params_.hidden_score = problem.scale < 0 ? HUGE_VALF : -HUGE_VALF;
    records_ = static_cast<int>(problem.b) * params_.heads * params_.row_blocks;
    if (division.shares > 1) {
      gather_blocks_ =
          2 * static_cast<int>(problem.b * problem.h_k) * ceil_div(params_.band.rows, kGroupRows);
    }
  }

  uint64_t workspace_bytes() const override {
    return (dq_floats() + partial_floats() + 2 * padded_rows()) * sizeof(float);
  }

 private:
  uint64_t padded_rows() const { return static_cast<uint64_t>(records_) * instance.rows; }
  uint64_t dq_floats() const { return padded_rows() * instance.head_dim; }

  uint64_t partial_floats() const {
    const uint64_t tiles = params_.shares > 1 ? params_.schedule.order.count() : 0;
    return 2 * tiles * instance.keys * instance.head_dim;
  }

  void run(const fmha_buffers& buffers, void* stream) override {
    maps.update(params_.q, buffers.q, shapes.q, instance.rows);
    maps.update(params_.k, buffers.k, shapes.k, instance.keys);
    maps.update(params_.v, buffers.v, shapes.v, instance.keys);
    maps.update(params_.d_o, buffers.d_o, shapes.d_o, instance.rows);
    maps.update(params_.dq, buffers.dq, shapes.dq, instance.rows);
    maps.update(params_.dk, buffers.dk, shapes.dk, kGroupRows);
    maps.update(params_.dv, buffers.dv, shapes.dv, kGroupRows);
    params_.o_rows = row_pointer(buffers.o, shapes.o.strides);
    params_.d_o_rows = row_pointer(buffers.d_o, shapes.d_o.strides);
    params_.lse = buffers.lse;
    params_.dq_sums = static_cast<float*>(buffers.workspace);
    params_.partials = params_.dq_sums + dq_floats();
    params_.statistics = params_.partials + partial_floats();

    gpu_machine().launch(instance.before, records_, &params_, stream, Start::kInOrder);
    gpu_machine().launch(instance.main, blocks, &params_, stream, Start::kEarly);
    gpu_machine().launch(instance.after, records_, &params_, stream, Start::kEarly);
    if (gather_blocks_ > 0)
      gpu_machine().launch(instance.gather, gather_blocks_, &params_, stream, Start::kInOrder);
  }

  BackwardParams params_{};
  int records_ = 0;
  int gather_blocks_ = 0;
};

double cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  if (has_no_scores(problem)) return 0;
  return divide(instance, problem, gpu).steps * instance.rows * instance.keys / instance.speed;
}

std::unique_ptr<Plan> plan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  if (has_no_scores(problem)) return plan_empty(problem);
  return std::make_unique<BackwardPlan>(instance, problem, gpu);
}

}  // namespace

const Family kBackwardFamily = {kDesign, FMHA_BACKWARD, kTier, cost, plan};

}  // namespace fmha::kernels::hopper
