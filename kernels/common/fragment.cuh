// Matrices spread over a warp's registers as the tensor cores want them. A warp holds 16 rows. A
// thread holds rows lane / 4 and lane / 4 + 8 (its two "halves"), and of every 8 columns the pair
// that starts at 2 (lane % 4).
#pragma once

#include "common/band.hpp"
#include "common/numeric.cuh"

namespace fmha::kernels {

template <int Columns>
struct Accumulator {
  static constexpr int kCount = Columns / 2;
  float values[kCount];

  static FMHA_DEVICE constexpr int half_of(int index) { return index / 2 % 2; }

  // Which of the thread's Columns / 4 columns a value lies in.
  static FMHA_DEVICE constexpr int own_column_of(int index) { return index / 4 * 2 + index % 2; }

  FMHA_DEVICE float& operator[](int index) { return values[index]; }
  FMHA_DEVICE float operator[](int index) const { return values[index]; }

  FMHA_DEVICE void scale_rows(const float (&factor)[2]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] *= factor[half_of(i)];
  }
};

// 16-bit values. pairs[i] lies where an accumulator has values 2 i and 2 i + 1.
template <int Columns>
struct Fragment {
  static constexpr int kCount = Columns / 4;
  uint32_t pairs[kCount];
};

template <Element Type, int Columns>
FMHA_DEVICE Fragment<Columns> round_to(const Accumulator<Columns>& source, float factor = 1.0F) {
  Fragment<Columns> rounded;
#pragma unroll
  for (int i = 0; i < rounded.kCount; ++i) {
    rounded.pairs[i] = pack<Type>(source[2 * i] * factor, source[2 * i + 1] * factor);
  }
  return rounded;
}

FMHA_DEVICE float row_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, 1));
  return fmaxf(value, __shfl_xor_sync(kWholeWarp, value, 2));
}

FMHA_DEVICE float row_sum(float value) {
  value += __shfl_xor_sync(kWholeWarp, value, 1);
  return value + __shfl_xor_sync(kWholeWarp, value, 2);
}

// A bit for each of this thread's first 32 columns that lies left of `column`.
FMHA_DEVICE uint32_t own_columns_before(int column) {
  const int offset = column - 2 * (lane_index() % 4);
  const int count = 2 * (offset >> 3) + min(offset & 7, 2);
  return __funnelshift_lc(~0U, 0, max(count, 0));
}

// Replaces what the band hides in the warp's scores, which start at (row, column). Testing bits
// costs about one instruction a score, where comparing columns costs three.
template <int Columns>
FMHA_DEVICE void hide(Accumulator<Columns>& scores, const Band& band, int row, int column,
                      float hidden) {
  static_assert(Columns <= 128, "a thread's columns must fit one word of bits");
  uint32_t visible[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int own_row = row + lane_index() / 4 + 8 * half;
    visible[half] = own_columns_before(band.end_column(own_row) - column) &
                    ~own_columns_before(band.first_column(own_row) - column) &
                    -static_cast<uint32_t>(own_row < band.rows);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int own = 0; own < Columns / 4; ++own) {
      if ((visible[half] & (1U << own)) == 0) scores[own / 2 * 4 + 2 * half + own % 2] = hidden;
    }
  }
}

}  // namespace fmha::kernels
