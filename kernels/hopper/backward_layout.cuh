// The backward workspace. Both of its arrays hold one record per head and block of rows, in the
// order in which the consumers' registers hold them.
#pragma once

#include "common/fragment.cuh"
#include "hopper/params.hpp"
#include "hopper/sync.cuh"

namespace fmha::kernels::hopper {

template <BackwardTile Tile>
struct BackwardLayout {
  static constexpr int kDim = Tile.head_dim;
  static constexpr int kRows = Tile.rows;
  static constexpr int kConsumers = 2;

  // A record of statistics: LSE in base 2 for each row, then delta = rowsum(dO * O).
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

  static FMHA_DEVICE void write_piece(float4* piece, const Accumulator<kPieceRows>& dq) {
    float4* own = piece + threadIdx.x % kGroupThreads;
#pragma unroll
    for (int i = 0; i < dq.kCount; i += 4) {
      own[i / 4 * kGroupThreads] = {dq[i], dq[i + 1], dq[i + 2], dq[i + 3]};
    }
  }

  static FMHA_DEVICE Accumulator<kPieceRows> read_piece(const float4* piece) {
    const float4* own = piece + threadIdx.x % kGroupThreads;
    Accumulator<kPieceRows> dq;
#pragma unroll
    for (int i = 0; i < dq.kCount; i += 4) {
      const float4 four = __ldcs(own + i / 4 * kGroupThreads);
      dq[i] = four.x;
      dq[i + 1] = four.y;
      dq[i + 2] = four.z;
      dq[i + 3] = four.w;
    }
    return dq;
  }

 private:
  // Records number fewer than 2^31: the launches that fill and drain them have a block for each.
  static FMHA_DEVICE int64_t record(const BackwardParams& params, int head, int block) {
    return head * params.row_blocks + block;
  }
};

}  // namespace fmha::kernels::hopper
