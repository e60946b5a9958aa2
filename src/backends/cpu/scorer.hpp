// Turns products into scores where those are more than scaled.
#pragma once

#include <cstdint>

#include "backends/cpu/pass.hpp"
#include "backends/cpu/tile.hpp"

namespace fmha::cpu {

// Throws std::invalid_argument.
void check_scoring(const fmha_problem& problem, const backends::Sequences& sequences);

class Scorer {
 public:
  explicit Scorer(const Pass& pass);

  // Scales, caps and biases a block's products in place. Does nothing unless `pass.rescores`.
  void score(const Block& block, Tile& products);

  // Where `pass.has_slope`: the derivative of the last block's scores, laid out as they are.
  const float* slope(std::int64_t i) const { return slope_.row(i); }

 private:
  void read_bias(const Block& block);
  void compute_alibi(const Block& block);

  const Pass& pass_;
  Tile bias_, slope_;
};

}  // namespace fmha::cpu
