#include "hopper/persistent_plan.hpp"

#include <algorithm>

namespace fmha::kernels::hopper {

PersistentPlan::PersistentPlan(const Instance& instance, const fmha_problem& problem)
    : instance(instance), shapes(problem) {
  constexpr unsigned kNone = 0;
  claimed_ = gpu_machine().upload(&kNone, sizeof kNone);
  gpu_machine().load(instance.main);
}

Schedule PersistentPlan::make_schedule(const Tiling& tiling, int sharing_heads) {
  const TileOrder order = order_tiles(tiling, sharing_heads);
  blocks = std::min(tiling.workers, order.count());
  return {order, static_cast<unsigned*>(claimed_.get())};
}

}  // namespace fmha::kernels::hopper
