// How a GPU rounds, and how it sums products.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "backends/cpu/band.hpp"

namespace fmha::selftest::simulated {

using cpu::Range;
using Index = std::int64_t;

struct Format {
  int fraction_bits;
  double least_normal, largest;
  bool saturates;

  // Ties go to even.
  float round(double x, bool truncating = false) const {
    constexpr std::uint64_t kExponent = std::uint64_t{0x7FF} << 52;
    const auto binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & kExponent);
    const double spacing = std::clamp(binade, least_normal, 0x1p127) / (1 << fraction_bits);
    const double y = (truncating ? std::trunc(x / spacing) : std::nearbyint(x / spacing)) * spacing;
    const bool overflows = std::abs(y) > largest;
    return static_cast<float>(overflows ? std::copysign(saturates ? largest : HUGE_VAL, y) : y);
  }
};

inline constexpr Format kFp16 = {10, 0x1p-14, 65504, false};
inline constexpr Format kBf16 = {7, 0x1p-126, 0x1.FEp127, false};
inline constexpr Format kE4m3 = {3, 0x1p-6, 448, true};
inline constexpr Format kE5m2 = {2, 0x1p-14, 57344, true};

// Row-major, and zero at first.
struct Matrix {
  Matrix() = default;
  Matrix(Index rows, Index columns) : rows(rows), columns(columns), values(rows * columns) {}

  float* row(Index i) { return values.data() + i * columns; }
  const float* row(Index i) const { return values.data() + i * columns; }
  Matrix transposed() const;

  Index rows = 0, columns = 0;
  std::vector<float> values;
};

inline constexpr Index kMmaTerms = 16;

// An accumulator's arithmetic.
struct Adder {
  // If false, it has plain fp32 sums, which are quicker to simulate. If true, it truncates after
  // every 16 terms; with fp8 factors it has Hopper's short sums, of 32 terms at a time.
  bool tensor_core = false;
  const Format* fp8 = nullptr;     // of the factors
  const Format* narrow = nullptr;  // to which it rounds after every 16 terms

  // Adds weights[n] times row rows.begin + n of `matrix` to `sums`, in those columns.
  void add(float* sums, const float* weights, const Matrix& matrix, Range rows,
           Range columns) const;
  void add(float* sums, const float* weights, const Matrix& matrix, Range rows) const {
    add(sums, weights, matrix, rows, {0, matrix.columns});
  }
};

}  // namespace fmha::selftest::simulated
