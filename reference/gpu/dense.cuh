// Inputs on the device, in the form that the products read with no staging.
//
// A 16-bit number has at most 11 significant bits, so the high word of its float64 says it all.
// Such words lie in squares of 8 rows by 8 columns, which a warp reads whole.
#pragma once

#include "reference/envelope.hpp"
#include "reference/gpu/slices.hpp"
#include "reference/gpu/vendor.cuh"

namespace fmha::reference::gpu {

inline constexpr int kThreads = 256;

using Word = std::uint32_t;

template <class To, class From>
__device__ __forceinline__ To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

__device__ __forceinline__ Word high_word(double x) {
  return static_cast<Word>(same_bits<std::uint64_t>(x) >> 32);
}

__device__ __forceinline__ double exact_of(Word word) {
  return same_bits<double>(std::uint64_t{word} << 32);
}

// narrow_element, with no float64 arithmetic. `unit` is the word of a power of 2.
__device__ __forceinline__ float narrow_of(Word word, Word unit) {
  constexpr Word kSign = 0x80000000;
  constexpr Word kOne = 0x3F800000;
  const Word magnitude = word & ~kSign;
  const Word scaled = ((at_least(magnitude, unit) - unit) << 3) + kOne;
  return same_bits<float>(magnitude == 0 ? 0 : scaled | (word & kSign));
}

// Where a word lies, counted from the start of a row of squares.
template <class T>
__device__ __forceinline__ T place_of(T row, T column, T pitch) {
  return row / kSquare * kSquare * pitch + column / kSquare * kSquare * kSquare +
         row % kSquare * kSquare + column % kSquare;
}

// A tile's rows of an input. Rows past the last read as the last, and columns up to `pitch` as 0.
struct Rows {
  const Word* data;
  unsigned first;  // below kSquare
  int count, pitch;

  __device__ __forceinline__ const Word* at(int row, int column) const {
    return data + place_of<unsigned>(first + at_most(row, count - 1), column, pitch);
  }
};

// Some rows of an input. Rows count through all heads of the problem.
struct Dense {
  Word* data = nullptr;
  Index first_row = 0, pitch = 0;

  __device__ __forceinline__ Rows tile(Range rows) const {
    const auto first = static_cast<std::uint64_t>(rows.begin - first_row);
    return {data + first / kSquare * kSquare * pitch, static_cast<unsigned>(first % kSquare),
            static_cast<int>(rows.size()), static_cast<int>(pitch)};
  }
};

// The same as they come from the host.
struct Packed {
  const std::uint16_t* data = nullptr;
  Element element = Element::kFp16;
  Index first_row = 0, rows = 0, columns = 0;

  __device__ __forceinline__ float at(Index row, Index column) const {
    return decode(element, data[(row - first_row) * columns + column]);
  }
};

// A block takes a row of squares. `factors` is null or has one for each row. Their products lose up
// to 2^-20, which O's sigma hides and LSE's would not, so only V has them applied here.
static __global__ void __launch_bounds__(kThreads)
    widen(const Packed from, const float* factors, const Dense to) {
  for (Index strip = blockIdx.x; strip * kSquare < from.rows; strip += gridDim.x) {
    const Index row = strip * kSquare + threadIdx.x / kPanel;
    const double factor = factors != nullptr && row < from.rows ? factors[row] : 1;
    for (Index column = threadIdx.x % kPanel; row < from.rows && column < to.pitch;
         column += kPanel) {
      to.data[place_of(row, column, to.pitch)] =
          column < from.columns ? high_word(factor * from.at(from.first_row + row, column)) : 0;
    }
  }
}
static_assert(kSquare * kPanel == kThreads);

}  // namespace fmha::reference::gpu
