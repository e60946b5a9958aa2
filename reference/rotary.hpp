// Rotary position embedding in float64. Nothing here is shared with the kernels.
#pragma once

#include <cstdint>
#include <span>

namespace fmha::reference {

// One position's row of each table. RoPE turns twice as many columns.
struct Angles {
  std::span<const float> cos, sin;
};

enum class Pairs { kNeighbours, kHalves };

// In place. With inputs and tables of at most 16 bits the products are exact even in float32, so
// rounding the result to that gives the bits of any float32 implementation.
void rotate(std::span<double> row, Angles angles, Pairs pairs);

// A sequence whose last `new_keys` keys are appended.
struct Growth {
  std::int64_t keys, new_keys;

  std::int64_t key_position(std::int64_t new_key) const { return keys - new_keys + new_key; }

  // Without a mask the queries have no order, and all stand where the first new key does.
  std::int64_t query_position(std::int64_t query, bool masked) const {
    return key_position(masked ? query : 0);
  }
};

}  // namespace fmha::reference
