// What backward needs to know of each query: LSE, and delta = rowsum(dO * O).
#pragma once

#include "hopper/far_rows.cuh"

namespace fmha::kernels::hopper {

// Of a lane's two rows. A row that is past the end or sees no key, or whose offset overflows, has
// the hidden score for its offset, which makes all its probabilities 0.
struct RowStatistics {
  float offset[2];   // -LSE over the launch's unit
  float delta[2];    // negated, and times the keep probability, which spares dropout a product per
                     // score
  bool far = false;  // some row of the warp needs renormalise_rows
};

// Rounded correctly but for rare ties, without the call that a division compiles to.
FMHA_DEVICE float quotient(float top, float bottom) {
  const float inverse = fast_inverse(bottom);
  const float rough = top * inverse;
  return fused(fused(-rough, bottom, top), inverse, rough);
}

FMHA_DEVICE const uint4* row_of(const RowPointer& tensor, const Work& work, int row) {
  return reinterpret_cast<const uint4*>(tensor.data + work.batch * tensor.batch +
                                        work.head * tensor.head + row * tensor.row);
}

FMHA_DEVICE void prefetch_lse(const Params& params, const Work& work, int row, int count) {
  constexpr int kLineFloats = 32;
  const int end = smaller(row + count, work.band.rows);
#pragma unroll 1
  for (; row < end; row += kLineFloats) prefetch_line(lse_of(params, work) + row);
}

// For the sinks' gradient: the sums of dO * O of the lane's rows, of the 16 from `row` on.
FMHA_DEVICE void keep_deltas(const BackwardParams& params, const Work& work, int row, float upper,
                             float lower) {
  if (params.deltas == nullptr) return;
  const int lane = afresh(lane_index());
  const int own_row = row + lane / 4 + lane % 4 * 8;
  if (lane % 4 < 2 && own_row < work.band.rows)
    params.deltas[first_lse(params, work, work.head) + own_row] = lane % 4 == 0 ? upper : lower;
}

// For a warp's 16 rows from `row` on.
template <Element Type, auto Tile>
FMHA_DEVICE RowStatistics measure_rows(const BackwardParams& params, const Work& work, int row) {
  constexpr int kPieces = (Tile.value_dim + 31) / 32;  // of 8 values, for each lane and row
  const int lane = afresh(lane_index());
  uint4 o[2][kPieces] = {};
  uint4 d_o[2][kPieces] = {};
  float lse[2] = {-kInfinity, -kInfinity};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int own_row = row + lane / 4 + 8 * half;
    if (own_row >= work.band.rows) continue;
    const int in_tensor = work.queries.first + own_row;
    lse[half] = __ldg(lse_of(params, work) + own_row);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int piece = 4 * i + lane % 4;
      if (8 * piece >= params.value_dim) continue;
      o[half][i] = __ldcs(row_of(params.o_rows, work, in_tensor) + piece);
      d_o[half][i] = __ldcg(row_of(params.d_o_rows, work, in_tensor) + piece);
    }
  }

  RowStatistics result;
  float products[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float sums[2] = {};
    const auto add = [&](uint32_t left, uint32_t right) {
#pragma unroll
      for (int i = 0; i < 2; ++i) sums[i] += unpack<Type>(left)[i] * unpack<Type>(right)[i];
    };
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      add(o[half][i].x, d_o[half][i].x);
      add(o[half][i].y, d_o[half][i].y);
      add(o[half][i].z, d_o[half][i].z);
      add(o[half][i].w, d_o[half][i].w);
    }
    products[half] = row_sum(sums[0] + sums[1]);
    result.delta[half] = quotient(-products[half], params.dropout.rescale);
  }
  keep_deltas(params, work, row, products[0], products[1]);
  result.far = note_far_rows<Type, Tile>(params, work, row, lse);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float offset = quotient(-lse[half], params.lse_unit);
    result.offset[half] = is_finite(offset) ? offset : params.hidden_score;
  }
  return result;
}

// A value for each row of a block, for scores that are transposed. Of every 16 rows, the four that
// one lane needs lie side by side.
template <int Rows>
struct RowValues {
  Vector<float, 4> fours[Rows / 4];

  FMHA_DEVICE float& of(int row) { return fours[four_of(row)][place_of(row)]; }
  FMHA_DEVICE float of(int row) const { return fours[four_of(row)][place_of(row)]; }

 private:
  static FMHA_DEVICE unsigned four_of(unsigned row) { return row / 16 * 4 + row % 8 / 2; }
  static FMHA_DEVICE unsigned place_of(unsigned row) { return row / 8 % 2 * 2 + row % 2; }
};

// The statistics of a block of rows.
template <int Rows>
struct Record {
  RowValues<Rows> offsets;
  RowValues<Rows> deltas;

  // `head` counts from the work's first.
  static FMHA_DEVICE int64_t index(const Work& work, int head, int block) {
    return work.record + head * work.records + block;
  }

  static FMHA_DEVICE Record& in(const BackwardParams& params, int64_t index) {
    return reinterpret_cast<Record*>(params.statistics)[index];
  }

  // For the warp that measured the 16 rows from `row` on.
  static FMHA_DEVICE void write(const BackwardParams& params, const Work& work, int row,
                                const RowStatistics& own) {
    const int lane = afresh(lane_index());
    const int half = lane % 2;
    const bool is_delta = lane % 4 >= 2;
    const float offset = half == 0 ? own.offset[0] : own.offset[1];
    const float delta = half == 0 ? own.delta[0] : own.delta[1];
    Record& record = in(params, index(work, 0, row / Rows));
    (is_delta ? record.deltas : record.offsets).of(row % Rows + lane / 4 + 8 * half) =
        is_delta ? delta : offset;
  }
};

// One statistic for each of a lane's columns of transposed scores.
template <int Rows>
class ColumnValues {
 public:
  ColumnValues() = default;

  // `quarter` is the lane's index modulo 4, plus a quarter of the rows to skip.
  template <int All>
  FMHA_DEVICE ColumnValues(const RowValues<All>& source, int quarter) {
#pragma unroll
    for (int i = 0; i < Rows / 4; i += 4) {
      const Vector<float, 4> four = source.fours[i + quarter];
#pragma unroll
      for (int j = 0; j < 4; ++j) values_[i + j] = four[j];
    }
  }

  // By an accumulator's index.
  FMHA_DEVICE float operator[](int index) const {
    return values_[Accumulator<Rows>::own_column_of(index)];
  }

 private:
  float values_[Rows / 4];
};

}  // namespace fmha::kernels::hopper
