// What the forward and backward plans share.
#pragma once

#include "hopper/params.hpp"
#include "hopper/work_plan.hpp"
#include "runtime/family.hpp"
#include "sm90/tensor_map.hpp"

namespace fmha::kernels::hopper {

inline constexpr int kTier = 0;

// Why the Hopper kernels leave a problem to others; empty if they do not.
std::string refusal(const fmha_problem& problem);

// The part of that which is not TMA's.
std::string size_refusal(const fmha_problem& problem);

RowPointer row_pointer(const void* data, const TensorShape& shape);

Design design_of(const Instance& instance);
double cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu);

class PersistentPlan : public Plan {
 public:
  void build_mask(const Buffers& buffers, void* stream) const override {
    work.build_mask(buffers, stream);
  }

 protected:
  PersistentPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
                 Workspace& workspace);

  // Fills in all that a launch has in common but its maps, and enqueues its schedule.
  void begin(const Buffers& buffers, Params& params, void* stream) const;

  // The same with the maps of Q and the bias, and of K and V, which have these boxes.
  void begin(const Buffers& buffers, int query_box, int key_box, Params& params,
             void* stream) const;

  TensorMap map(const void* data, const TensorShape& shape, int box_rows) const {
    return make_tensor_map(machine, data, shape, box_rows, problem.sequence_count > 0);
  }

  // Empty unless the launch uses_patches.
  PatchMaps patch_maps(const Buffers& buffers) const;

  const Machine& machine;
  const Instance& instance;
  const fmha_problem problem;
  const Shapes shapes;
  const WorkPlan work;
};

}  // namespace fmha::kernels::hopper
