// The part of the launch parameters that both directions share.
#pragma once

#include <vector>

#include "dispatch/family.hpp"
#include "portable/params.hpp"
#include "runtime/tables.hpp"

namespace fmha::kernels::portable {

inline constexpr int kTier = 1;

// The instances of a head dim have one shape of tile, or nearly.
double cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu);

Tensor tensor_of(const fmha_strides& strides);
void point(Tensor& tensor, const void* data);

// Owns the tables that the parameters point to.
class Setup {
 public:
  // Fills all of `params` but the buffers, and loads the instance's main kernel.
  Setup(const Instance& instance, const fmha_problem& problem, Gpu gpu, Params& params);

  // Adds the gradients, and the tiles of keys, with each head's in ascending order.
  void describe_backward(const fmha_problem& problem, BackwardParams& params);

  void bind(const fmha_buffers& buffers, Params& params) const;
  void bind_backward(const fmha_buffers& buffers, BackwardParams& params) const;

  // Does nothing for a grid with no tiles.
  void launch(const Kernel& kernel, const Grid& grid, const void* params, void* stream) const;

  const Instance& instance() const { return instance_; }

 private:
  enum class Over { kRows, kKeys };

  Grid make_grid(Over over, int heads, int sharing_heads);

  const Instance& instance_;
  Gpu gpu_;
  bool uniform_;
  int batch_;
  bool wants_lse_;
  bool wants_dbias_;
  std::vector<Sequence> sequences_;  // one stands for all in a uniform batch
  Tables tables_;
};

}  // namespace fmha::kernels::portable
