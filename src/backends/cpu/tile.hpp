// Small fp32 matrices that stay in cache, and their products.
#pragma once

#include <cstdint>
#include <memory>
#include <new>

#include "backends/cpu/band.hpp"

namespace fmha::cpu {

// A product's rows and columns come in whole groups, so a tile's own sizes are multiples of this.
inline constexpr std::int64_t kGroup = 8;

// Element (i, j) is data[i * row_step + j * column_step].
struct View {
  float* data;
  std::int64_t row_step;
  std::int64_t column_step;

  float& operator()(std::int64_t i, std::int64_t j) const {
    return data[i * row_step + j * column_step];
  }
  View from_row(std::int64_t i) const { return {data + i * row_step, row_step, column_step}; }
};

// Row-major and zero at first.
class Tile {
 public:
  Tile(std::int64_t rows, std::int64_t columns);

  std::int64_t columns() const { return columns_; }
  float* row(std::int64_t i) const { return data_.get() + i * columns_; }
  View view() const { return {data_.get(), columns_, 1}; }
  View transposed() const { return {data_.get(), 1, columns_}; }

  void fill(float value);

  // Row i holds the scores of `positions`: sets those outside `visible` to -inf.
  void hide_outside(std::int64_t i, Range positions, Range visible);

 private:
  static constexpr std::align_val_t kCacheLine{64};
  struct Free {
    void operator()(float* data) const { ::operator delete(data, kCacheLine); }
  };

  std::int64_t rows_;
  std::int64_t columns_;
  std::unique_ptr<float, Free> data_;
};

// An m by k matrix times a k by n one. m and n may be rounded up to whole groups; what the extra
// rows and columns of the operands hold reaches only the extra rows and columns of the result.
struct Shape {
  std::int64_t m, n, k;
};

void multiply(Shape shape, View a, const Tile& b, Tile& c);      // c = a b
void multiply_add(Shape shape, View a, const Tile& b, Tile& c);  // c += a b

}  // namespace fmha::cpu
