#include "backends/cpu/tile.hpp"

#include <algorithm>

#include "backends/cpu/simd.hpp"

namespace fmha::cpu {
namespace {

// 4 by 3 registers of sums, 3 of b and 1 of a are the 16 that AVX2 has.
constexpr std::int64_t kBlockRows = 4;
constexpr std::int64_t kBlockRegisters = 3;
static_assert(kGroup % kBlockRows == 0 && kGroup % kLanes == 0);

// The columns of c from `column` on that fit in `Registers`. Their part of b stays in L1.
template <bool Add, std::int64_t Registers>
void multiply_panel(Shape shape, View a, const Tile& b, Tile& c, std::int64_t column) {
  const std::int64_t b_step = b.columns();
  for (std::int64_t row = 0; row < shape.m; row += kBlockRows) {
    Floats sums[kBlockRows][Registers] = {};
    const float* b_row = b.row(0) + column;
#pragma GCC unroll 4
    for (std::int64_t step = 0; step < shape.k; ++step, b_row += b_step) {
      for (std::int64_t i = 0; i < kBlockRows; ++i) {
        const Floats factor = splat(a(row + i, step));
        for (std::int64_t j = 0; j < Registers; ++j)
          sums[i][j] += factor * load(b_row + j * kLanes);
      }
    }
    for (std::int64_t i = 0; i < kBlockRows; ++i) {
      for (std::int64_t j = 0; j < Registers; ++j) {
        float* out = c.row(row + i) + column + j * kLanes;
        store(Add ? load(out) + sums[i][j] : sums[i][j], out);
      }
    }
  }
}

template <bool Add>
void multiply_panels(Shape shape, View a, const Tile& b, Tile& c) {
  for (std::int64_t column = 0; column < shape.n; column += kBlockRegisters * kLanes) {
    const std::int64_t registers = tile_count(shape.n - column, kLanes);
    if (registers >= kBlockRegisters) {
      multiply_panel<Add, kBlockRegisters>(shape, a, b, c, column);
    } else if (registers == 2) {
      multiply_panel<Add, 2>(shape, a, b, c, column);
    } else {
      multiply_panel<Add, 1>(shape, a, b, c, column);
    }
  }
}

}  // namespace

Tile::Tile(std::int64_t rows, std::int64_t columns)
    : rows_(rows),
      columns_(columns),
      data_(static_cast<float*>(::operator new(sizeof(float) * rows * columns, kCacheLine))) {
  fill(0);
}

void Tile::fill(float value) { std::fill(row(0), row(rows_), value); }

void Tile::hide_outside(std::int64_t i, Range positions, Range visible) {
  const auto at = [&](std::int64_t position) {
    return row(i) + (std::clamp(position, positions.begin, positions.end) - positions.begin);
  };
  std::fill(row(i), at(visible.begin), -kInfinity);
  std::fill(at(visible.end), row(i) + round_up(positions.size(), kLanes), -kInfinity);
}

void multiply(Shape shape, View a, const Tile& b, Tile& c) {
  multiply_panels<false>(shape, a, b, c);
}

void multiply_add(Shape shape, View a, const Tile& b, Tile& c) {
  multiply_panels<true>(shape, a, b, c);
}

}  // namespace fmha::cpu
