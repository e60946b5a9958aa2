// Philox4x32-10, of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
#pragma once

#include "common/element.hpp"

namespace fmha::kernels {

// The counter's words are those of `position` and then of `offset`, low word first.
FMHA_HOST_DEVICE Vector<uint32_t, 4> philox(uint64_t key, uint64_t position, uint64_t offset) {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const auto high = [](uint64_t value) { return static_cast<uint32_t>(value >> 32); };
  Vector<uint32_t, 4> x{{low(position), high(position), low(offset), high(offset)}};
  FMHA_UNROLL
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * x[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * x[2];
    x = {{high(second) ^ x[1] ^ (low(key) + round * 0x9E3779B9), low(second),
          high(first) ^ x[3] ^ (high(key) + round * 0xBB67AE85), low(first)}};
  }
  return x;
}

}  // namespace fmha::kernels
