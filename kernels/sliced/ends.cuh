// The launches before the sliced backward's first round and after its last.
#pragma once

#include "sliced/operands.cuh"
#include "variant/far_rows.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Element Type, Tile Shape>
class SlicedEnds {
  static constexpr int kWarps = Shape.rows / 16;
  using Four = Vector<float, 4>;
  using Operands = SlicedOperands<Type, Shape>;

 public:
  static constexpr int kThreads = kWarps * kLanes;

  static FMHA_DEVICE void run(const sliced::BackwardParams& params) {
    if (params.finishes) {
      for_own_keys(params, [&](int64_t row) { store_key(params, row); });
      return;
    }
    if (block_index() == 0 && thread_index() == 0) *params.counters = {};
    if (!params.stores_keys || params.clears_keys)
      for_own_keys(params, [&](int64_t row) { clear_key(params, row); });
    for_own_items(params, params.row_grid.schedule.positions(), [&](int position) {
      const DecodeJob job(params, position, Shape);
      const int row = 16 * warp_index();
      if (row < job.rows) prepare_strip({params, job}, row);
    });
  }

 private:
  // A warp takes a row of the sums.
  template <class Visit>
  static FMHA_DEVICE void for_own_keys(const sliced::BackwardParams& params, Visit visit) {
    FMHA_ROLLED
    for (int64_t row = int64_t{block_index()} * kWarps + warp_index(); row < params.key_rows;
         row += int64_t{params.row_grid.blocks} * kWarps) {
      visit(row);
    }
  }

  static FMHA_DEVICE Four& four_at(const sliced::BackwardParams& params, int64_t row, int column) {
    return *reinterpret_cast<Four*>(params.key_sums + params.sums_offset(row, column));
  }

  // Calls visit(start, columns, first_float) for a key's row of dK, and for that of dV.
  template <class Visit>
  static FMHA_DEVICE void for_gradients(const sliced::BackwardParams& params, int64_t row,
                                        Visit visit) {
    const int heads = params.row_grid.schedule.tiling.heads;
    const int64_t head = row / params.lengths.keys.extent;
    const auto start_in = [&](const Tensor& tensor) {
      return tensor.data + head / heads * tensor.batch + head % heads * tensor.head +
             (row - head * params.lengths.keys.extent) * tensor.row;
    };
    visit(start_in(params.dk), params.dim, 0);
    if (!params.v_in_k) visit(start_in(params.dv), params.value_dim, params.dk_floats);
  }

  static FMHA_DEVICE void clear_key(const sliced::BackwardParams& params, int64_t row) {
    if (params.stores_keys) {
      for_gradients(params, row, [](uint16_t* start, int columns, int /*first_float*/) {
        for (int column = 8 * lane_index(); column < columns; column += 8 * kLanes)
          *reinterpret_cast<Piece*>(start + column) = {};
      });
    } else {
      for (int column = 4 * lane_index(); column < params.row_floats; column += 4 * kLanes)
        four_at(params, row, column) = {};
    }
  }

  // All loads come before the first store, so that they are in flight together.
  static FMHA_DEVICE void store_key(const sliced::BackwardParams& params, int64_t row) {
    constexpr int kPasses = ceil_div(Shape.head_dim, 4 * kLanes);
    for_gradients(params, row, [&](uint16_t* first, int columns, int first_float) {
      Four values[kPasses] = {};
      FMHA_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) {
        const int four = pass * kLanes + lane_index();
        if (four / 4 * 16 < columns) values[pass] = four_at(params, row, first_float + 4 * four);
      }
      FMHA_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) {
        const int four = pass * kLanes + lane_index();
        FMHA_UNROLL
        for (int i = 0; i < 4; i += 2) {
          const int column = four / 4 * 16 + four % 4 * kRun + past_first_column(i);
          if (column >= columns) continue;
          *reinterpret_cast<uint32_t*>(first + column) =
              pack<Type>(values[pass][i], values[pass][i + 1]);
        }
      }
    });
  }

  static FMHA_DEVICE LaneRows rows_in(const Operands& operands, const Tensor& tensor,
                                      RowFormat format, int row) {
    const auto rows = operands.rows_in(tensor, format);
    return {format, [&](int own) { return rows(operands.job.first_row + row + own); }};
  }

  // Writes the deltas and the far rows' Lse, and clears dbias.
  static FMHA_DEVICE void prepare_strip(const Operands& operands, int row) {
    const sliced::BackwardParams& params = operands.params;
    const DecodeJob& job = operands.job;
    const RowFormat of_output{widens(Type, Shape) ? params.output_type : Type, params.value_dim};
    const LaneRows o = rows_in(operands, params.o, of_output, row);
    const LaneRows d_o = rows_in(operands, params.d_o, operands.format(params.value_dim), row);
    int64_t at[kHalves];
    float lse[kHalves];
    bool far[kHalves];
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const int own = row + lane_row() + 8 * half;
      at[half] = job.lse_index(params, job.row(own));
      lse[half] = own < job.rows ? params.lse[at[half]] : -kInfinity;
      far[half] = is_far(lse[half]);
      const float delta = row_sum(dot_part(o.own(8 * half), d_o.own(8 * half)));
      if (own >= job.rows) continue;
      if (lane_column() == 0) params.deltas[at[half]] = delta;
      if (params.dbias.data != nullptr)
        clear_dbias(params, job.offset_in(params.dbias, job.row(own)));
    }
    Lse again[kHalves];
    sum_again(operands, row, d_o, lse, again);
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      if (far[half] && lane_column() == 0) params.far_lse[at[half]] = again[half];
    }
  }

  // This and the next are the part of one of the four lanes that share a row.
  static FMHA_DEVICE float dot_part(const AnyRows& left, const AnyRows& right) {
    constexpr int kStride = 4 * 8;
    const int columns = left.count > 0 ? left.columns : 0;
    float sum = 0;
    int column = lane_column() / kRun * 8;
    // Without a branch between them, the loads of a batch are in flight together.
    if (!is_fp8(left.type) && !is_fp8(right.type)) {
      constexpr int kBatch = 4;
      FMHA_ROLLED
      for (; column + (kBatch - 1) * kStride < columns; column += kBatch * kStride) {
        FMHA_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          sum += dot<Type>(read_piece(left.wide(), column + i * kStride),
                           read_piece(right.wide(), column + i * kStride));
        }
      }
    }
    FMHA_ROLLED
    for (; column < columns; column += kStride)
      sum += dot<Type>(read_piece(left, column), read_piece(right, column));
    return sum;
  }

  static FMHA_DEVICE void clear_dbias(const sliced::BackwardParams& params, int64_t first) {
    for (int column = lane_column() / kRun; column < params.bias_columns; column += 4)
      params.dbias.data[first + column] = 0;
  }

  // The rows of K at the places that the tile takes, counted from its first.
  struct PlacedKeys {
    const Operands& operands;
    TileKeys keys;

    FMHA_DEVICE int operator[](int place) const {
      return keys[operands.job.steps.first * Shape.keys + place];
    }

    FMHA_DEVICE LaneRows from(int place) const {
      const RowFormat format = operands.format(operands.params.dim);
      const auto rows = operands.keys_in(operands.params.k, format);
      return {format, [&](int own) { return rows((*this)[place + own]); }};
    }
  };

  // The mask follows the keys and not their places, so the band over those hides nothing.
  static FMHA_DEVICE void sum_again(const Operands& operands, int row, const LaneRows& d_o,
                                    float (&given)[kHalves], Lse (&again)[kHalves]) {
    const sliced::BackwardParams& params = operands.params;
    const DecodeJob& job = operands.job;
    const PlacedKeys keys{operands, TileKeys(params.lists, job)};
    const int places = job.steps.count() * Shape.keys;
    const auto score = [&](Accumulator<16>& scores, int place) {
      const auto key_at = [&](int column) { return keys[place + column]; };
      operands.score(scores, coordinates_of<16>(job, row, key_at));
    };
    const auto head_of = [&](int half) { return job.row(row + lane_row() + 8 * half).head; };
    sum_far_rows<Type, Shape.head_dim>(
        rows_in(operands, params.q, operands.format(params.dim), row), keys, d_o,
        Band{16, places, -16, places}, 0, score, params.sinks, head_of, given, again);
  }
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
