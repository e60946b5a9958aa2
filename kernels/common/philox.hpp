// Philox4x32-10, of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
#pragma once

#include "base/element.hpp"

namespace fmha::kernels {

using PhiloxWords = Vector<uint32_t, 4>;
inline constexpr int kPhiloxRounds = 10;

// The counter's words are those of `position` and then of `offset`, low word first.
FMHA_HOST_DEVICE PhiloxWords philox_counter(uint64_t position, uint64_t offset) {
  return {{static_cast<uint32_t>(position), static_cast<uint32_t>(position >> 32),
           static_cast<uint32_t>(offset), static_cast<uint32_t>(offset >> 32)}};
}

FMHA_HOST_DEVICE Vector<uint32_t, 2> philox_round_key(uint64_t key, uint32_t round) {
  return {{static_cast<uint32_t>(key) + round * 0x9E3779B9,
           static_cast<uint32_t>(key >> 32) + round * 0xBB67AE85}};
}

FMHA_HOST_DEVICE PhiloxWords philox_round(const PhiloxWords& x, const Vector<uint32_t, 2>& key) {
  const uint64_t first = uint64_t{0xD2511F53} * x[0];
  const uint64_t second = uint64_t{0xCD9E8D57} * x[2];
  return {{static_cast<uint32_t>(second >> 32) ^ x[1] ^ key[0], static_cast<uint32_t>(second),
           static_cast<uint32_t>(first >> 32) ^ x[3] ^ key[1], static_cast<uint32_t>(first)}};
}

FMHA_HOST_DEVICE PhiloxWords philox(uint64_t key, uint64_t position, uint64_t offset) {
  PhiloxWords x = philox_counter(position, offset);
  FMHA_UNROLL
  for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
    x = philox_round(x, philox_round_key(key, round));
  }
  return x;
}

}  // namespace fmha::kernels
