// The dropout mask of docs/reference/features.md, in registers. A draw covers 4 queries by 4 keys.
// Lanes 4 apart each hold half of those scores, so they share out the draws and swap the bits.
#pragma once

#include "common/fragment.cuh"
#include "common/philox.hpp"
#include "hopper/params.hpp"

namespace fmha::kernels::hopper {

// Lives in shared memory. Given only the seed, ptxas works out the round keys again for each draw.
struct alignas(16) DropoutKey {
  Vector<uint32_t, 2> rounds[kPhiloxRounds];
  uint64_t offset;

  FMHA_DEVICE void init(const Dropout& dropout) {
    const uint64_t seed = dropout.state != nullptr ? dropout.state[0] : dropout.seed;
    offset = dropout.state != nullptr ? dropout.state[1] : dropout.offset;
#pragma unroll
    for (int round = 0; round < kPhiloxRounds; ++round) {
      rounds[round] = philox_round_key(seed, round);
    }
  }
};

// Of a warp's scores: 16 queries by Columns keys or, if Transposed, 16 keys by Columns queries.
template <int Columns, bool Transposed>
class Dropped {
  static_assert(Columns % 64 == 0);
  using Scores = Accumulator<Columns>;

 public:
  // The scores start at `query` and `key`, both multiples of 16.
  FMHA_DEVICE void draw(const Params& params, const DropoutKey& secret, int sequence, int head,
                        int query, int key) {
    const Dropout& dropout = params.dropout;
    const int lane = afresh(lane_index());
    const uint32_t odd = lane / 4 % 2;
    const uint32_t down = lane / 8;
    const uint32_t along = lane % 4 + 8 * odd;
    const uint64_t matrix = static_cast<uint32_t>(sequence * params.heads + head);
    const uint64_t first =
        (matrix * dropout.query_groups + (query / 4U + (Transposed ? along : down))) *
            dropout.key_groups +
        (key / 4U + (Transposed ? down : along));
    const uint64_t per_16_columns = Transposed ? uint64_t{4} * dropout.key_groups : 4;

    PhiloxWords draws[Columns / 32];
#pragma unroll
    for (int i = 0; i < Columns / 32; ++i) {
      draws[i] = philox_counter(first + (i / 2 * 4 + i % 2) * per_16_columns, secret.offset);
    }
#pragma unroll
    for (const auto& round_key : secret.rounds) {
#pragma unroll
      for (PhiloxWords& words : draws) words = philox_round(words, round_key);
    }

#pragma unroll
    for (int word = 0; word < Columns / 64; ++word) {
      uint32_t own = 0;  // a byte for each key slot: bit 4 * draw + query slot
#pragma unroll
      for (int draw = 0; draw < 2; ++draw) {
        const PhiloxWords& bytes = draws[2 * word + draw];
#pragma unroll
        for (int slot = 0; slot < 4; ++slot) {
          own = (own >> 1 & ~kTopBits) | (carries(bytes[slot], dropout.thresholds) & kTopBits);
        }
      }
      const uint32_t other = __shfl_xor_sync(kWholeWarp, own, 4);
      if constexpr (Transposed) {
        bits_[word] = __byte_perm(own, other, odd != 0 ? 0x3175 : 0x6420);
      } else {
        bits_[word] = odd != 0 ? (other >> 1 & kEvenBits) | (own & ~kEvenBits)
                               : (own & kEvenBits) | (other << 1 & ~kEvenBits);
      }
    }
  }

  // Keeps the compiler from putting the draws off until their first use.
  FMHA_DEVICE void pin() {
#pragma unroll
    for (uint32_t& word : bits_) asm volatile("" : "+r"(word)::"memory");
  }

  FMHA_DEVICE bool operator[](int index) const {
    return (bits_[index / 32] & 1U << position_of(index)) != 0;
  }

  // Ones in the halves of a Fragment's pair that are dropped.
  FMHA_DEVICE uint32_t halves(int pair) const {
    const int low = position_of(2 * pair);
    const int high = position_of(2 * pair + 1);
    const uint32_t bits = bits_[pair / 16];
    uint32_t spread;  // a selector from 8 on fills a byte with the top bit of the chosen one
    asm("prmt.b32 %0, %1, %2, %3;"
        : "=r"(spread)
        : "r"(bits << (7 - low % 8)), "r"(bits << (7 - high % 8)),
          "r"((8 + low / 8) * 0x11 + (12 + high / 8) * 0x1100));
    return spread;
  }

  FMHA_DEVICE void clear(Fragment<Columns>& weights) const {
#pragma unroll
    for (int i = 0; i < weights.kCount; ++i) weights.pairs[i] &= ~halves(i);
  }

 private:
  static constexpr uint32_t kTopBits = 0x80808080;
  static constexpr uint32_t kEvenBits = 0x55555555;

  // The top bit of each byte says whether that byte of a + b would pass 255.
  static FMHA_DEVICE uint32_t carries(uint32_t a, uint32_t b) {
    const uint32_t low = (a & ~kTopBits) + (b & ~kTopBits);
    return (a & b) | (low & (a | b));
  }

  static FMHA_DEVICE constexpr int position_of(int index) {
    const int group = index / 8 % 4;
    const int half = Scores::half_of(index);
    const int slot = Scores::own_column_of(index) % 4;
    return 4 * (group % 2) +
           (Transposed ? 8 * (half + group / 2 * 2) + slot : 8 * slot + 2 * half + group / 2);
  }

  uint32_t bits_[Columns / 64] = {};
};

FMHA_DEVICE bool has_dropout(const Params& params) { return params.dropout.thresholds != 0; }

}  // namespace fmha::kernels::hopper
