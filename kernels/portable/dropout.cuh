// The dropout mask of docs/reference/features.md. One draw covers four queries by four keys. A
// warp's lanes share out its draws and pass the bits through shared memory, so none is wasted in
// any layout.
#pragma once

#include "common/fragment.cuh"
#include "common/philox.hpp"
#include "portable/place.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Queries and keys 2 g, 2 g + 1, 2 g + 8 and 2 g + 9 of every 16 are the slots of one group.
FMHA_DEVICE uint32_t draw_group(uint32_t index) { return index / 16 * 4 + index % 8 / 2; }
FMHA_DEVICE uint32_t draw_slot(uint32_t index) { return index % 2 + index % 16 / 8 * 2; }

// Of a warp's scores, TileRows by Keys.
template <int TileRows, int Keys>
class KeepBits {
  static constexpr int kKeyGroups = Keys / 4;
  static constexpr int kDraws = TileRows / 4 * kKeyGroups;

 public:
  static constexpr int kBytes = kDraws * sizeof(uint16_t);

  FMHA_DEVICE explicit KeepBits(uint32_t address) : address_(address) {}

  // The scores start at (row, column), both multiples of 16. A barrier must lie between the last
  // use of the bits before and this.
  FMHA_DEVICE void draw(const Params& params, const Place& place, int head, int row,
                        int column) const {
    const Dropout& dropout = params.dropout;
    const uint64_t seed = dropout.state != nullptr ? dropout.state[0] : dropout.seed;
    const uint64_t offset = dropout.state != nullptr ? dropout.state[1] : dropout.offset;
    const uint64_t matrix = static_cast<uint64_t>(place.sequence.index) * params.heads + head;
    const uint64_t first =
        (matrix * dropout.query_groups + row / 4) * dropout.key_groups + column / 4;
    for (uint32_t draw = lane_index(); draw < kDraws; draw += kLanes) {
      const auto words =
          philox(seed, first + draw / kKeyGroups * dropout.key_groups + draw % kKeyGroups, offset);
      uint32_t bits = 0;
      FMHA_UNROLL
      for (int i = 0; i < 16; ++i) {
        if (static_cast<int>(words[i / 4] >> i % 4 * 8 & 0xff) <
            256 - static_cast<int>(dropout.thresholds & 0xff))
          bits |= 1U << i;
      }
      shared_at<uint16_t>(address_ + 2 * draw) = static_cast<uint16_t>(bits);
    }
    sync_warp();
  }

  // Whether value `index` of one of the warp's strips is kept.
  FMHA_DEVICE bool keeps(int strip, int index) const {
    using Scores = Accumulator<Keys>;
    const uint32_t row = lane_row() | 8 * Scores::half_of(index);
    const uint32_t column = lane_column() | Scores::column_of(index) % 16;
    const uint32_t draw = (4 * strip + draw_group(row)) * kKeyGroups +
                          Scores::column_of(index) / 16 * 4 + draw_group(column);
    return (shared_at<uint16_t>(address_ + 2 * draw) >> (4 * draw_slot(row) + draw_slot(column)) &
            1) != 0;
  }

  FMHA_DEVICE void drop(int strip, Fragment<Keys>& weights) const {
    FMHA_UNROLL
    for (int i = 0; i < weights.kCount; ++i) {
      weights.pairs[i] &=
          (keeps(strip, 2 * i) ? 0xffffU : 0) | (keeps(strip, 2 * i + 1) ? 0xffff0000U : 0);
    }
  }

 private:
  uint32_t address_;
};

FMHA_DEVICE bool has_dropout(const Params& params) { return params.dropout.thresholds != 0; }

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
