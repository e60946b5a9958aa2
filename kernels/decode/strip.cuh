// A warp's 16 packed rows. Each has a query and a head of its own, so the mask, the bias and
// dropout go by the lane's rows.
#pragma once

#include "common/philox.hpp"
#include "decode/job.cuh"
#include "portable/dropout.cuh"
#include "target/narrow.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Element Type>
class PackedStrip {
  using Scores = Accumulator<16>;

 public:
  FMHA_DEVICE PackedStrip(const decode::Params& params, const DecodeJob& job, int first_row)
      : params_(params), job_(job) {
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half)
      rows_[half] = job.row(first_row + 8 * half + lane_row());
  }

  template <int Columns, bool Widens>
  FMHA_DEVICE Fragment<Columns> read_queries() const {
    if (Widens && params_.input_type == Element::kE4m3)
      return read_codes<Columns, Element::kE4m3>();
    if (Widens && params_.input_type == Element::kE5m2)
      return read_codes<Columns, Element::kE5m2>();
    return read_pairs<Columns, uint16_t, uint32_t>();
  }

  FMHA_DEVICE void add_bias(Scores& scores, int key) const {
    if (params_.score.bias.data != nullptr) {
      FMHA_UNROLL
      for (int i = 0; i < Scores::kCount; ++i) {
        const int own = key_of(i, key);
        if (own >= job_.sequence.band.columns) continue;
        scores[i] += unpack<Type>(
            params_.score.bias.data[job_.offset_in(params_.score.bias, row_of(i)) + own])[0];
      }
    } else if (params_.score.slopes != nullptr) {
      const float* slopes = params_.score.slopes + job_.sequence.index * params_.score.slope_stride;
      FMHA_UNROLL
      for (int i = 0; i < Scores::kCount; ++i) {
        const int distance =
            row_of(i).query +
            (params_.score.alibi_shifted != 0 ? job_.sequence.band.columns - job_.sequence.band.rows
                                              : 0) -
            key_of(i, key);
        scores[i] = fused(-slopes[row_of(i).head], static_cast<float>(larger(distance, -distance)),
                          scores[i]);
      }
    }
  }

  FMHA_DEVICE void hide(Scores& scores, int key) const {
    const Band& band = job_.sequence.band;
    FMHA_UNROLL
    for (int i = 0; i < Scores::kCount; ++i) {
      const int query = row_of(i).query;
      const int own = key_of(i, key);
      if (own < band.first_column(query) || own >= band.end_column(query)) scores[i] = -kInfinity;
    }
  }

  // The mask of docs/reference/features.md. The two keys of a pair share a draw.
  FMHA_DEVICE void drop(Fragment<16>& weights, int key) const {
    const Dropout& dropout = params_.dropout;
    const uint64_t seed = dropout.state != nullptr ? dropout.state[0] : dropout.seed;
    const uint64_t offset = dropout.state != nullptr ? dropout.state[1] : dropout.offset;
    FMHA_UNROLL
    for (int i = 0; i < Fragment<16>::kCount; ++i) {
      const PackedRow row = row_of(2 * i);
      const uint32_t own = key_of(2 * i, key);
      const uint64_t matrix = static_cast<uint64_t>(job_.sequence.index) * params_.heads + row.head;
      const uint64_t line = matrix * dropout.query_groups + draw_group(row.query);
      const auto words = philox(seed, line * dropout.key_groups + draw_group(own), offset);
      const uint32_t slot = draw_slot(row.query);
      const uint32_t word =
          slot < 2 ? (slot == 0 ? words[0] : words[1]) : (slot == 2 ? words[2] : words[3]);
      const auto kept = [&](uint32_t column) {
        return static_cast<int>(word >> 8 * draw_slot(column) & 0xff) <
               256 - static_cast<int>(dropout.thresholds & 0xff);
      };
      weights.pairs[i] &= (kept(own) ? 0xffffU : 0) | (kept(own + 1) ? 0xffff0000U : 0);
    }
  }

 private:
  FMHA_DEVICE PackedRow row_of(int index) const { return rows_[Scores::half_of(index)]; }

  static FMHA_DEVICE int key_of(int index, int first) {
    return first + lane_column() + Scores::column_of(index);
  }

  template <int Columns, class Word, class Pair>
  FMHA_DEVICE Fragment<Columns> read_pairs() const {
    const Word* own[kHalves];
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      own[half] = reinterpret_cast<const Word*>(params_.q.data) +
                  job_.offset_in(params_.q, rows_[half]) + lane_column();
    }
    const int columns = params_.dim - lane_column();
    Fragment<Columns> queries;
    FMHA_UNROLL
    for (int i = 0; i < queries.kCount; ++i) {
      const int column = Accumulator<Columns>::column_of(2 * i);
      const Word* pair = own[Scores::half_of(2 * i)] + column;
      queries.pairs[i] = column < columns ? *reinterpret_cast<const Pair*>(pair) : 0;
    }
    return queries;
  }

  template <int Columns, Element Narrow>
  FMHA_DEVICE Fragment<Columns> read_codes() const {
    Fragment<Columns> queries = read_pairs<Columns, uint8_t, uint16_t>();
    FMHA_UNROLL
    for (uint32_t& pair : queries.pairs) pair = widen_pair<Narrow>(pair);
    return queries;
  }

  const decode::Params& params_;
  const DecodeJob& job_;
  PackedRow rows_[kHalves];
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
