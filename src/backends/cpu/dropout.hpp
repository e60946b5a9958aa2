// The dropout mask of docs/reference/features.md.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/pass.hpp"
#include "backends/cpu/tile.hpp"

namespace fmha::cpu {

// Philox4x32-10.
std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter, std::uint64_t key);

class DropoutMask {
 public:
  explicit DropoutMask(const Pass& pass);

  // Draws for a block, laid out as its scores are.
  void draw(const Block& block);

  // 1 where a weight is kept, else 0.
  const float* row(std::int64_t i) const { return kept_.row(i); }

 private:
  const Pass& pass_;
  std::uint64_t seed_, offset_;
  Tile kept_;
};

}  // namespace fmha::cpu
