#include "sliced/backward_plan.hpp"
#include "sliced/families.hpp"
#include "sliced/wgmma/params.hpp"
#include "sm90/tensor_map.hpp"

namespace fmha::kernels::sliced {
namespace {

constexpr Design kDesign = {.stays = true,
                            .widest_part = kWidestPart,
                            .least_run_rows = 1024,
                            .most_run_rows = 4096,
                            .own_records = 2,
                            .own_blocks = 16};

bool is_mappable(const TensorShape& shape) {
  return shape.element_bytes == 2 && shape.batch * shape.rows > 0 && shape.strides.column == 1 &&
         sm90::can_be_ragged(shape);
}

// The heads of a box of packed rows, or 0 where those make no box. Under `topk` a query's are
// padded, and only past the last head does TMA give zeros.
int box_heads(const fmha_problem& problem) {
  const int64_t group = problem.h / problem.h_k;
  if (group % kBoxRows == 0 || (problem.topk > 0 && problem.h_k == 1)) return kBoxRows;
  return problem.topk == 0 && kBoxRows % group == 0 ? static_cast<int>(group) : 0;
}

class WgmmaPlan final : public BackwardPlan {
 public:
  WgmmaPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
            Workspace& workspace)
      : BackwardPlan(instance, problem, gpu, workspace, kDesign) {}

  void run(const Buffers& buffers, void* stream) const override {
    const Shapes shapes(problem());
    const int heads = box_heads(problem());
    const auto map = [&](const void* data, const TensorShape& shape, int box_heads) {
      return sm90::make_packed_map(machine(), data, shape, kBoxRows / box_heads, box_heads);
    };
    WgmmaParams params{};
    params.maps_rows = heads > 0 && is_mappable(shapes.q) && is_mappable(shapes.d_o);
    params.maps_keys = problem().topk == 0 && is_mappable(shapes.k) && is_mappable(shapes.v);
    if (params.maps_rows) {
      params.maps[kQ] = map(buffers.q, shapes.q, heads);
      params.maps[kDo] = map(buffers.d_o, shapes.d_o, heads);
    }
    if (params.maps_keys) {
      params.maps[kK] = map(buffers.k, shapes.k, 1);
      params.maps[kV] = map(buffers.v, shapes.v, 1);
    }
    run_with(params, buffers, stream);
  }
};

}  // namespace

const Family kWgmmaFamily = {"wgmma, P and dS through memory", FMHA_BACKWARD, portable::kTier + 2,
                             backward_cost, make_plan<WgmmaPlan>};

}  // namespace fmha::kernels::sliced
