#include "hopper/tensor_map.hpp"
#include "portable/families.hpp"
#include "portable/setup.hpp"
#include "portable/tma_params.hpp"

namespace fmha::kernels::portable {
namespace {

class TmaForwardPlan final : public Plan {
 public:
  TmaForwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu)
      : setup_(instance, problem, gpu, params_), shapes_(problem) {}

  void run(const fmha_buffers& buffers, void* stream) override {
    const Instance& instance = setup_.instance();
    setup_.bind(buffers, params_);
    // An empty tensor can have no map, and then no block loads anything.
    if (shapes_.q.batch > 0 && shapes_.q.rows > 0 && shapes_.k.rows > 0) {
      maps_.update(params_.q_map, buffers.q, shapes_.q, instance.rows);
      maps_.update(params_.k_map, buffers.k, shapes_.k, instance.keys);
      maps_.update(params_.v_map, buffers.v, shapes_.v, instance.keys);
    }
    setup_.launch(instance.main, params_.row_grid, &params_, stream);
  }

  std::string report() const override { return maps_.report(); }

 private:
  TmaParams params_{};
  Setup setup_;
  Shapes shapes_;
  hopper::MapCache maps_;
};

}  // namespace

const Family kTmaForwardFamily = {"matrix cores, TMA", FMHA_FORWARD, kTier, cost,
                                  make_plan<TmaForwardPlan>};

}  // namespace fmha::kernels::portable
