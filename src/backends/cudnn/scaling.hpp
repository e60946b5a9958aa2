// The factors that cuDNN's 8-bit graphs need beyond the interface's scales, and its 8-bit
// gradients. docs/reference/backends.md says how each is chosen.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cudnn/constants.hpp"
#include "fmha/backend.h"

namespace fmha::cudnn {

// In cuDNN's words S is the softmax, and dP the gradient of q . k.
enum class Scaled { kQ, kK, kV, kO, kDo, kS, kDp, kDq, kDk, kDv, kCount };

// Of one tensor, in the GPU's memory. A stored value is the true one times `scale`.
struct Factors {
  alignas(16) float scale;
  alignas(16) float descale;
  alignas(16) float amax;  // cuDNN writes it: the largest true magnitude
};

// Where cuDNN writes a gradient, and where the caller wants it.
struct Gradient {
  std::uint64_t offset;  // in the workspace
  std::int64_t batches, heads, rows, columns;
  fmha_strides strides;  // of both
};

class Scaling {
 public:
  Scaling(const fmha_problem& problem, Constants& constants);

  Factors* factors(Scaled tensor) const { return factors_ + static_cast<int>(tensor); }

  // The start of the workspace, for dQ, dK and dV in 8 bits. A multiple of 256.
  std::uint64_t workspace_bytes() const { return workspace_bytes_; }
  void* narrow_gradient(Scaled tensor, void* workspace) const;

  // Backward takes its scales from the amax of the launch before. So at first it must be launched
  // this often: once to measure dP, and once more for dQ and dK, which are made of the rounded dP.
  int first_launches() const { return backward_ ? 3 : 1; }

  void before_launch(const fmha_buffers& buffers, void* stream) const;
  void widen_gradients(const fmha_buffers& buffers, void* stream) const;

 private:
  fmha_type type_;
  bool backward_;
  float weight_scale_;
  Factors* factors_;
  std::array<Gradient, 3> gradients_ = {};
  std::uint64_t workspace_bytes_ = 0;
};

}  // namespace fmha::cudnn
