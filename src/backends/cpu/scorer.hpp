// Turns products into scores where there is a soft cap or a bias.
#pragma once

#include <cstdint>

#include "backends/cpu/pass.hpp"
#include "backends/cpu/tile.hpp"

namespace fmha::cpu {

class Scorer {
 public:
  explicit Scorer(const Pass& pass);

  // Scales, caps and biases a block's products in place. Does nothing unless `pass.rescores`.
  void score(const Block& block, Tile& products);

  // The soft cap's derivative at the last block's scores, laid out as they are.
  const float* cap_slope(std::int64_t i) const { return cap_slope_.row(i); }

 private:
  void read_bias(const Block& block);
  void compute_alibi(const Block& block);

  const Pass& pass_;
  Tile bias_, cap_slope_;
};

}  // namespace fmha::cpu
