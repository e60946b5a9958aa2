// Test problems: inputs as plain numbers, and the same encoded for the reference.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "reference/reference.hpp"

namespace fmha::reference::testing {

using Index = std::int64_t;

// Dense as head (through the whole batch), row, column.
struct Grid {
  Grid() = default;
  Grid(Index heads, Index rows, Index columns)
      : heads(heads), rows(rows), columns(columns), values(heads * rows * columns) {}

  double& operator()(Index head, Index i, Index c) {
    return values[(head * rows + i) * columns + c];
  }
  double operator()(Index head, Index i, Index c) const {
    return values[(head * rows + i) * columns + c];
  }

  Index heads = 0, rows = 0, columns = 0;
  std::vector<double> values;
};

enum Which { kO, kLse, kDq, kDk, kDv };
inline constexpr std::array<Which, 5> kAll = {kO, kLse, kDq, kDk, kDv};
inline constexpr std::array<const char*, 5> kNames = {"o", "lse", "dq", "dk", "dv"};
using Outputs = std::array<Grid, kAll.size()>;

enum class Fill { kNormal, kUniform, kInteger, kSharp, kOutliers, kLow, kRamp, kConstant };

struct Shape {
  Element element = Element::kFp16;
  Index b = 1, h = 1, h_k = 1, s = 1, s_k = 1, d = 8, d_v = 8;
  double scale = 0.3;
  Index shift = 0, left = -1, right = -1;
};

struct Sample : Shape {
  explicit Sample(const Shape& shape, Fill fill = Fill::kNormal);

  bool sees(Index query, Index key) const;
  Index kv_head(Index head) const { return head / h * h_k + head % h / (h / h_k); }
  Outputs zeros() const;
  std::string describe() const;

  Grid q, k, v, d_o;
};

// Small problems with every kind of mask, group and empty axis, the same on every call.
std::vector<Shape> random_shapes(int count, Index longest, Index widest);

// The nearest number of that format.
double round_to(Element element, double x);

// A sample's tensors laid out as b, s, h, d, with a NaN after every element.
class Encoded {
 public:
  explicit Encoded(const Sample& sample);
  Encoded(const Encoded&) = delete;
  Encoded& operator=(const Encoded&) = delete;

  Attention attention;

 private:
  std::array<std::vector<std::uint16_t>, 4> storage_;
};

struct Answer {
  Outputs value, sigma;
};

Answer collect(const Forward& forward, const Backward& backward);

// Eigen's answer.
Answer solve(const Sample& sample);

// The largest difference between two grids, over the largest element of `want` or over 1.
double distance(const Grid& got, const Grid& want);

// The least and the greatest got / want.
struct Ratios {
  double least = 1, greatest = 1;
};
Ratios ratios(const Grid& got, const Grid& want);

}  // namespace fmha::reference::testing
