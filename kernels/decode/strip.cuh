// A warp's 16 packed rows, each with a query and a head of its own.
#pragma once

#include "decode/job.cuh"
#include "portable/scoring.cuh"
#include "target/fp8.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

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

  // Of its scores from `key` on.
  FMHA_DEVICE PackedCoordinates coordinates(int key) const {
    PackedCoordinates where{view_of(job_.sequence), {}};
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      where.starts[half] = {rows_[half].head, rows_[half].query, key};
    }
    return where;
  }

 private:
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

  template <int Columns, Element Fp8>
  FMHA_DEVICE Fragment<Columns> read_codes() const {
    Fragment<Columns> queries = read_pairs<Columns, uint8_t, uint16_t>();
    FMHA_UNROLL
    for (uint32_t& pair : queries.pairs) pair = widen_pair<Fp8>(pair);
    return queries;
  }

  const decode::Params& params_;
  const DecodeJob& job_;
  PackedRow rows_[kHalves];
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
