#include "hopper/mapped_plan.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "runtime/empty_plan.hpp"

namespace fmha::kernels::hopper {

void check_limits(const fmha_problem& problem) {
  if (has_no_scores(problem)) return;
  const int64_t longest = std::max(problem.s, problem.s_k);
  const double blocks = static_cast<double>(problem.b) * static_cast<double>(problem.h) *
                        std::ceil(static_cast<double>(longest) / kGroupRows);
  if (longest > kMaxLength || blocks > kMaxLength) {
    throw Unsupported("-s, -s_k and b * h * max(s, s_k) / 64 must each be at most " +
                      std::to_string(kMaxLength));
  }
  if (const double magnitude = std::abs(problem.scale);
      !(magnitude >= 1e-30 && magnitude <= 1e30)) {
    throw Unsupported("the magnitude of -scale must be from 1e-30 to 1e30");
  }
  const Shapes shapes(problem);
  for (const TensorShape& shape : {shapes.q, shapes.k, shapes.v, shapes.o}) check_copyable(shape);
  if (problem.direction == FMHA_FORWARD) return;
  for (const TensorShape& shape : {shapes.d_o, shapes.dq, shapes.dk, shapes.dv}) {
    check_copyable(shape);
  }
}

MappedPlan::MappedPlan(const Instance& instance, const fmha_problem& problem)
    : instance_(instance), shapes_(problem), claimed_(make_counter()) {
  instance.main.load();
}

Schedule MappedPlan::make_schedule(const Tiling& tiling, int sharing_heads) {
  const TileOrder order = order_tiles(tiling, sharing_heads);
  blocks_ = std::min(tiling.workers, order.count());
  return {order, claimed_.get()};
}

void MappedPlan::run(const fmha_buffers& buffers, cudaStream_t stream) {
  if (std::memcmp(&buffers, &bound_, sizeof bound_) != 0) {
    bound_ = {};  // a failure leaves the maps half changed
    bind(buffers, shapes_);
    bound_ = buffers;
  }
  launch(stream);
}

}  // namespace fmha::kernels::hopper
