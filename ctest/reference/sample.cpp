#include "sample.hpp"

#include <fmt/core.h>

#include <Eigen/Core>
#include <random>

namespace fmha::reference::testing {
namespace {

std::uint16_t encode(Element element, double x) {
  using Eigen::numext::bit_cast;
  const auto single = static_cast<float>(x);
  return element == Element::kFp16 ? bit_cast<std::uint16_t>(Eigen::half(single))
                                   : bit_cast<std::uint16_t>(Eigen::bfloat16(single));
}

double draw(Fill fill, std::mt19937& random) {
  std::normal_distribution<double> normal;
  switch (fill) {
    case Fill::kUniform:
      return std::uniform_real_distribution<double>()(random);
    case Fill::kInteger:
      return std::uniform_int_distribution<int>(-2, 2)(random);
    case Fill::kSharp:
      return 4 * normal(random);
    case Fill::kOutliers:
      return normal(random) * (random() % 1000 == 0 ? 10 : 1);
    case Fill::kConstant:
      return 0.7;
    default:
      return normal(random);
  }
}

// Gives channel 0 of Q and K control of the scores: near -120, or rising by 40 along the keys.
void steer(Sample& sample, Fill fill) {
  for (Grid* grid : {&sample.q, &sample.k}) {
    for (double& x : grid->values) x *= 0.1;
    for (Index head = 0; head < grid->heads; ++head) {
      for (Index i = 0; i < grid->rows; ++i) {
        const double rise = 40 * static_cast<double>(i) / static_cast<double>(grid->rows);
        const double score = fill == Fill::kLow ? -120 : rise;
        (*grid)(head, i, 0) = grid == &sample.q ? 8 / sample.scale : score / 8;
      }
    }
  }
}

Input lay_out(const Grid& grid, Index heads, Element element, std::vector<std::uint16_t>& storage) {
  storage.assign(2 * grid.values.size(), 0xFFFF);
  const Index width = 2 * grid.columns;
  const Input input = {storage.data(), grid.rows * heads * width, width, heads * width, 2};
  for (Index head = 0; head < grid.heads; ++head) {
    for (Index i = 0; i < grid.rows; ++i) {
      const Index row =
          head / heads * input.batch_stride + head % heads * width + i * input.row_stride;
      for (Index c = 0; c < grid.columns; ++c)
        storage[row + 2 * c] = encode(element, grid(head, i, c));
    }
  }
  return input;
}

template <class T>
Grid to_grid(const Expected& like, const T* values) {
  Grid grid(like.batch * like.heads, like.rows, like.columns);
  std::copy_n(values, grid.values.size(), grid.values.begin());
  return grid;
}

}  // namespace

double round_to(Element element, double x) {
  const auto single = static_cast<float>(x);
  return element == Element::kFp16 ? static_cast<float>(Eigen::half(single))
                                   : static_cast<float>(Eigen::bfloat16(single));
}

Sample::Sample(const Shape& shape, Fill fill)
    : Shape(shape), q(b * h, s, d), k(b * h_k, s_k, d), v(b * h_k, s_k, d_v), d_o(b * h, s, d_v) {
  std::mt19937 random(s * 1009 + s_k);
  for (Grid* grid : {&q, &k, &v, &d_o}) {
    for (double& x : grid->values) x = draw(fill, random);
  }
  if (fill == Fill::kLow || fill == Fill::kRamp) steer(*this, fill);
  for (Grid* grid : {&q, &k, &v, &d_o}) {
    for (double& x : grid->values) x = round_to(element, x);
  }
}

bool Sample::sees(Index query, Index key) const {
  return (left < 0 || query + shift - key <= left) && (right < 0 || key - query - shift <= right);
}

Outputs Sample::zeros() const {
  return {Grid(b * h, s, d_v), Grid(b * h, s, 1), Grid(b * h, s, d), Grid(b * h_k, s_k, d),
          Grid(b * h_k, s_k, d_v)};
}

std::string Sample::describe() const {
  return fmt::format("{} b={} h={}/{} s={}/{} d={}/{} scale={} shift={} left={} right={}",
                     element == Element::kFp16 ? "fp16" : "bf16", b, h, h_k, s, s_k, d, d_v, scale,
                     shift, left, right);
}

std::vector<Shape> random_shapes(int count, Index longest, Index widest) {
  std::mt19937 random(7);
  const auto up_to = [&](Index most) { return static_cast<Index>(random() % (most + 1)); };
  const auto length = [&] { return up_to(3) == 0 ? up_to(2) : up_to(longest); };
  const auto limit = [&] {
    return std::array<Index, 4>{-1, 0, up_to(longest), INT64_MAX}[up_to(3)];
  };
  std::vector<Shape> shapes(count);
  for (Shape& shape : shapes) {
    shape.element = up_to(1) == 0 ? Element::kFp16 : Element::kBf16;
    shape.b = 1 + up_to(1);
    shape.h_k = 1 + up_to(1);
    shape.h = shape.h_k * (1 + up_to(2));
    shape.s = length();
    shape.s_k = length();
    shape.d = 1 + up_to(widest - 1);
    shape.d_v = 1 + up_to(widest - 1);
    shape.scale = std::array{0.3, 0.1, -0.5, 2.0, 0.0}[up_to(4)];
    shape.shift = up_to(1) * (shape.s_k - shape.s);
    shape.left = limit();
    shape.right = limit();
  }
  shapes.insert(
      shapes.end(),
      {{.b = 0}, {.h = 0}, {.h = 0, .h_k = 0}, {.s = 0}, {.s_k = 0}, {.d = 0}, {.d_v = 0}});
  return shapes;
}

Encoded::Encoded(const Sample& x)
    : attention{x.element, x.b,     x.h,    x.h_k,   x.s, x.s_k, x.d, x.d_v,
                x.scale,   x.shift, x.left, x.right, {},  {},    {},  {}} {
  attention.q = lay_out(x.q, x.h, x.element, storage_[0]);
  attention.k = lay_out(x.k, x.h_k, x.element, storage_[1]);
  attention.v = lay_out(x.v, x.h_k, x.element, storage_[2]);
  attention.d_o = lay_out(x.d_o, x.h, x.element, storage_[3]);
}

Answer collect(const Forward& forward, const Backward& backward) {
  const std::array tensors = {&forward.o, &forward.lse, &backward.dq, &backward.dk, &backward.dv};
  Answer answer;
  for (const Which which : kAll) {
    answer.value[which] = to_grid(*tensors[which], tensors[which]->value.get());
    answer.sigma[which] = to_grid(*tensors[which], tensors[which]->sigma.get());
  }
  return answer;
}

Answer solve(const Sample& sample) {
  const Encoded encoded(sample);
  const Forward result = forward(encoded.attention);
  return collect(result, backward(encoded.attention, result));
}

double distance(const Grid& got, const Grid& want) {
  if (got.values.size() != want.values.size()) return HUGE_VAL;
  double largest = 1;
  double difference = 0;
  for (std::size_t n = 0; n < want.values.size(); ++n) {
    if (std::isfinite(want.values[n])) largest = std::max(largest, std::abs(want.values[n]));
    if (got.values[n] == want.values[n]) continue;
    const double error = std::abs(got.values[n] - want.values[n]);
    difference = std::isnan(error) ? HUGE_VAL : std::max(difference, error);
  }
  return difference / largest;
}

Ratios ratios(const Grid& got, const Grid& want) {
  Ratios result;
  for (std::size_t n = 0; n < want.values.size(); ++n) {
    const double ratio = got.values.at(n) / want.values[n];
    if (std::isnan(ratio)) return {0, HUGE_VAL};
    result = {std::min(result.least, ratio), std::max(result.greatest, ratio)};
  }
  return result;
}

}  // namespace fmha::reference::testing
