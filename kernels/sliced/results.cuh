// From a warp's share of a GradientPart to memory.
#pragma once

#include "portable/product.cuh"
#include "sliced/parts.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Transposes the 2 by 2 words that lanes `distance` apart have.
template <class Word>
FMHA_DEVICE void trade(Word& first, Word& second, int distance) {
  const bool is_upper = (lane_index() & distance) != 0;
  const Word given = is_upper ? first : second;
  const auto taken =
      __builtin_bit_cast(Word, shuffle_xor(__builtin_bit_cast(float, given), distance));
  first = is_upper ? taken : first;
  second = is_upper ? second : taken;
}

// The warp's sums start at the part's `column`. start_of(row) is null for a row that does not
// exist.
template <Element Type, int Rows, int Columns, class StartOf>
FMHA_DEVICE void store_sums(const GradientPart& part, const Sums<Rows, Columns>& sums, int column,
                            StartOf start_of) {
  constexpr int kPairs = kRun == 2 ? 4 : 2;      // of a store
  constexpr int kStoreColumns = 4 * 2 * kPairs;  // of a row's four lanes
  column += part.columns.first + lane_column() / kRun * 2 * kPairs;
  const int columns = part.columns.end - column;
  FMHA_UNROLL
  for (int i = 0; i < sums.kStrips * kHalves; ++i) {
    uint16_t* const start = start_of(16 / kHalves * i + lane_row());
    FMHA_UNROLL
    for (int store = 0; store < Columns / kStoreColumns; ++store) {
      Vector<uint32_t, kPairs> pairs;
      FMHA_UNROLL
      for (int j = 0; j < kPairs; ++j) {
        const int index = ((store * kPairs + j) * kHalves + i % kHalves) * 2;
        pairs[j] = pack<Type>(sums.strips[i / kHalves][index], sums.strips[i / kHalves][index + 1]);
      }
      if constexpr (kRun == 2) {
        trade(pairs[0], pairs[1], 1);
        trade(pairs[2], pairs[3], 1);
        trade(pairs[0], pairs[2], 2);
        trade(pairs[1], pairs[3], 2);
      }
      if (start != nullptr && store * kStoreColumns < columns)
        *reinterpret_cast<decltype(pairs)*>(start + column + int64_t{store} * kStoreColumns) =
            pairs;
    }
  }
}

// These two take sums that start at the tile's or the block's `row`.
template <Element Type, int Rows, int Columns>
FMHA_DEVICE void store_dq(const sliced::BackwardParams& params, const DecodeJob& job,
                          const GradientPart& part, const Sums<Rows, Columns>& sums, int row,
                          int column) {
  store_sums<Type>(part, sums, column, [&](int own) {
    uint16_t* const start = params.dq.data + job.offset_in(params.dq, job.row(row + own));
    return row + own < job.rows ? start : nullptr;
  });
}

template <Element Type, Tile Shape, int Rows, int Columns>
FMHA_DEVICE void store_keys(const sliced::BackwardParams& params, const DecodeJob& job,
                            const GradientPart& part, const Sums<Rows, Columns>& sums, int row,
                            int column) {
  const Tensor& tensor = part.of_values ? params.dv : params.dk;
  store_sums<Type>(part, sums, column, [&](int own) {
    const int key = part.block * Shape.keys + row + own;
    uint16_t* const start = tensor.data + first_key_in(tensor, job) + key * tensor.row;
    return key < job.sequence.band.columns ? start : nullptr;
  });
}

// Adds a warp's Rows keys to the sums of dK or dV. A lane's four values of every 16 columns lie
// side by side, so that one addition takes them.
template <Tile Shape, int Rows>
class KeyAdder {
  // L2 adds a fifth faster where an instruction fills whole lines. So neighbouring rows' lanes
  // each take half the columns of both rows.
  static constexpr int kSharers = kAddWidth == 4 ? 2 : 1;
  static constexpr int kOwnRows = Rows / 16 * kHalves;

 public:
  // Starts reading the list, from the block's `row` on.
  FMHA_DEVICE KeyAdder(const sliced::BackwardParams& params, const DecodeJob& job,
                       const GradientPart& part, int row)
      : params_(params), job_(job), part_(part) {
    const TileKeys keys(params.lists, job);
    const int first = part.block * Shape.keys + row + lane_row() / kSharers * kSharers;
    FMHA_UNROLL
    for (int i = 0; i < kOwnRows * kSharers; ++i)
      entries_[i] = keys.entry(first + i / kSharers * (16 / kHalves) + i % kSharers);
  }

  // The sums start at the part's `column`.
  template <int Columns>
  FMHA_DEVICE void add(const Sums<Rows, Columns>& sums, int column) const {
    static_assert(Columns % kPanelColumns == 0);
    const TileKeys keys(params_.lists, job_);
    const int64_t head =
        int64_t{job_.sequence.batch} * params_.row_grid.schedule.tiling.heads + job_.kv_head;
    column += part_.columns.first;
    const int columns = part_.columns.end - column;
    float* const first =
        params_.key_sums +
        params_.sums_offset(head * params_.lengths.keys.extent + job_.sequence.first_key,
                            (part_.of_values ? params_.dk_floats : 0) + column) +
        (lane_row() % kSharers * 16 + lane_column() / kRun * 4);
    FMHA_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      FMHA_UNROLL
      for (int group = 0; group < Columns / 16; group += kSharers) {
        float fours[kSharers][4];
        FMHA_UNROLL
        for (int j = 0; j < 4; ++j) {
          FMHA_UNROLL
          for (int n = 0; n < kSharers; ++n) {
            fours[n][j] = sums.strips[i / kHalves][(4 * (group + n) + j) / kRun * 4 +
                                                   i % kHalves * 2 + j % kRun];
          }
          if constexpr (kSharers == 2) trade(fours[0][j], fours[1][j], 4);
        }
        FMHA_UNROLL
        for (int n = 0; n < kSharers; ++n) {
          const int key = keys.key_of(entries_[i * kSharers + n]);
          if (key == TileKeys::kNone || 16 * group >= columns) continue;
          float* const own = first + params_.sums_offset(key, 16 * group);
          FMHA_UNROLL
          for (int j = 0; j < 4; j += kAddWidth) add_to_global(own + j, fours[n] + j);
        }
      }
    }
  }

 private:
  const sliced::BackwardParams& params_;
  const DecodeJob& job_;
  const GradientPart& part_;
  int entries_[kOwnRows * kSharers];
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
