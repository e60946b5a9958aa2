// The backward workspace. Its arrays hold values in the order of the consumers' registers.
#pragma once

#include "common/fragment.cuh"
#include "hopper/params.hpp"
#include "hopper/sync.cuh"

namespace fmha::kernels::hopper {

// For a whole warpgroup. Neighbouring threads touch neighbouring 16 bytes.
template <int Columns>
FMHA_DEVICE void write_in_register_order(void* target, const Accumulator<Columns>& values) {
  float4* own = static_cast<float4*>(target) + threadIdx.x % kGroupThreads;
#pragma unroll
  for (int i = 0; i < values.kCount; i += 4) {
    own[size_t{kGroupThreads} / 4 * i] = {values[i], values[i + 1], values[i + 2], values[i + 3]};
  }
}

template <int Columns>
FMHA_DEVICE void add_in_register_order(Accumulator<Columns>& sums, const float* source) {
  const float4* own = reinterpret_cast<const float4*>(source) + threadIdx.x % kGroupThreads;
#pragma unroll
  for (int i = 0; i < sums.kCount; i += 4) {
    const float4 four = __ldcs(own + size_t{kGroupThreads} / 4 * i);
    sums[i] += four.x;
    sums[i + 1] += four.y;
    sums[i + 2] += four.z;
    sums[i + 3] += four.w;
  }
}

template <BackwardTile Tile>
struct BackwardLayout {
  static constexpr int kDim = Tile.head_dim;
  static constexpr int kRows = Tile.rows;
  static constexpr int kConsumers = 2;

  // A record of statistics: -LSE / scale for each row, then delta = rowsum(dO * O).
  static constexpr int kLse = 0;
  static constexpr int kDelta = kRows;
  static constexpr int kStatistics = 2 * kRows;

  // Of every 16 rows, the four that one thread needs lie side by side.
  static FMHA_DEVICE int statistic_of(int row) {
    return row / 16 * 16 + row % 8 / 2 * 4 + row % 16 / 8 * 2 + row % 2;
  }

  // dQ is computed transposed, in a piece for each consumer: one panel of the head dim by
  // kPieceRows rows.
  static constexpr int kPanels = kDim / kPanelColumns;
  static_assert(kConsumers % kPanels == 0);
  static constexpr int kPieceRows = kRows * kPanels / kConsumers;
  static constexpr int kPieceFloats = kPanelColumns * kPieceRows;
  static constexpr int kPieceBytes = kPieceFloats * sizeof(float);

  static FMHA_DEVICE int panel_of(int group) { return group % kPanels; }
  static FMHA_DEVICE int row_of(int group) { return group / kPanels * kPieceRows; }

  // `head` counts over the whole batch.
  static FMHA_DEVICE float* statistics(const BackwardParams& params, int head, int block) {
    return params.statistics + record(params, head, block) * kStatistics;
  }

  static FMHA_DEVICE float* dq_piece(const BackwardParams& params, int head, int block, int group) {
    return params.dq_sums + (record(params, head, block) * kConsumers + group) * kPieceFloats;
  }

  // Unscaled fp32 dK or dV of 64 keys, from one share of the query heads.
  static constexpr int kDk = 0;
  static constexpr int kDv = 1;

  static FMHA_DEVICE float* partial(const BackwardParams& params, int share, int piece, int which) {
    const int64_t pieces = int64_t{kConsumers} * ceil_div(params.band.rows, Tile.keys);
    return params.partials + ((share * pieces + piece) * 2 + which) * kGroupRows * kDim;
  }

 private:
  // Records number fewer than 2^31: the launches that fill and drain them have a block for each.
  static FMHA_DEVICE int64_t record(const BackwardParams& params, int head, int block) {
    return head * params.row_blocks + block;
  }
};

}  // namespace fmha::kernels::hopper
