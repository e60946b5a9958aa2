// What the forward and backward plans share.
#pragma once

#include <vector>

#include "dispatch/family.hpp"
#include "hopper/agenda.hpp"
#include "hopper/params.hpp"
#include "hopper/tensor_map.hpp"
#include "runtime/tables.hpp"

namespace fmha::kernels::hopper {

inline constexpr int kTier = 0;

// Why the Hopper kernels leave a problem to others; empty if they do not.
std::string refusal(const fmha_problem& problem);

// `depth` is the sum of the head dims of a step's products.
Costs costs_of(const Instance& instance, int scores, int depth, double task_cycles);

inline RowPointer row_pointer(const void* data, const TensorShape& shape) {
  const fmha_strides& strides = shape.strides;
  const int64_t values = 2 / shape.element_bytes;  // in 16 bits
  return {static_cast<uint16_t*>(const_cast<void*>(data)), strides.batch / values,
          strides.head / values, strides.row / values};
}

class PersistentPlan : public Plan {
 public:
  std::string report() const final { return maps.report(); }
  uint64_t workspace_bytes() const override { return partial_bytes_; }

 protected:
  // Fills in `params`, but for what depends on the buffers.
  PersistentPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
                 const Design& design, Params& params);

  // The rest of it. The boxes are those of the maps of Q and the bias, and of K and V.
  void bind(const fmha_buffers& buffers, int query_box, int key_box, Params& params);
  void launch(const void* params, void* stream) const;

  const Instance& instance;
  const Shapes shapes;
  MapCache maps;
  int records = 0;
  ValueCopy value_copy{};  // but for what depends on the buffers
  int gates = 0;
  Tables tables;

 private:
  uint64_t partial_bytes_ = 0;
  int blocks_ = 0;
  bool copies_values_;
};

}  // namespace fmha::kernels::hopper
