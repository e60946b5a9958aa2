#include "selftest/simulated/numbers.hpp"

#include <array>

namespace fmha::selftest::simulated {
namespace {

constexpr Index kShortTerms = 32;
constexpr int kShortBits = 13;

// The terms of one instruction: weights[n] times column[n * stride].
struct Terms {
  const float* weights;
  const float* column;
  Index stride, count;
};

int exponent_of(double x) {
  return static_cast<int>(std::bit_cast<std::uint64_t>(x) >> 52 & 0x7FF) - 1023;
}

float truncated_sum(double sum, const Terms& terms) {
  for (Index n = 0; n < terms.count; ++n) {
    sum += double{terms.weights[n]} * terms.column[n * terms.stride];
  }
  const auto nearest = static_cast<float>(sum);
  return std::abs(nearest) > std::abs(sum) ? std::nextafter(nearest, 0.0F) : nearest;
}

// Hopper's fp8 wgmma. A product's exponent is the sum of its factors', before normalising.
float short_sum(double sum, const Terms& terms, const Format& format) {
  const int least = exponent_of(format.least_normal);
  std::array<double, kShortTerms> products = {};
  int top = std::max(exponent_of(sum), -126);
  for (Index n = 0; n < terms.count; ++n) {
    const double a = terms.weights[n], b = terms.column[n * terms.stride];
    products[n] = a * b;
    if (a * b == 0) continue;
    top = std::max(top, std::max(exponent_of(a), least) + std::max(exponent_of(b), least));
  }
  const double per_unit = std::ldexp(1, kShortBits - top);
  double units = std::trunc(sum * per_unit);
  for (const double product : products) units += std::trunc(product * per_unit);
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(units / per_unit));
  return std::bit_cast<float>(bits & ~0U << (23 - kShortBits));
}

// Of as many neighbouring columns as there are sums. Four terms at a time spare loads and stores.
void add_in_fp32(float* sums, Index count, const Terms& terms) {
  const Index stride = terms.stride;
  Index n = 0;
  for (; n + 4 <= terms.count; n += 4) {
    const float* const row = terms.column + n * stride;
    const float w0 = terms.weights[n], w1 = terms.weights[n + 1];
    const float w2 = terms.weights[n + 2], w3 = terms.weights[n + 3];
#pragma omp simd
    for (Index c = 0; c < count; ++c) {
      sums[c] += w0 * row[c] + w1 * row[stride + c] +
                 (w2 * row[2 * stride + c] + w3 * row[3 * stride + c]);
    }
  }
  for (; n < terms.count; ++n) {
    for (Index c = 0; c < count; ++c) sums[c] += terms.weights[n] * terms.column[n * stride + c];
  }
}

}  // namespace

Matrix Matrix::transposed() const {
  Matrix other(columns, rows);
  for (Index i = 0; i < rows; ++i) {
    for (Index c = 0; c < columns; ++c) other.row(c)[i] = row(i)[c];
  }
  return other;
}

void Adder::add(float* sums, const float* weights, const Matrix& matrix, Range rows,
                Range columns) const {
  const Index step = tensor_core && fp8 != nullptr ? kShortTerms : kMmaTerms;
  for (Index first = 0; first < rows.size(); first += step) {
    const auto terms = [&](Index c) {
      return Terms{weights + first, matrix.row(rows.begin + first) + c, matrix.columns,
                   std::min(step, rows.size() - first)};
    };
    if (!tensor_core) add_in_fp32(sums + columns.begin, columns.size(), terms(columns.begin));
    for (Index c = columns.begin; tensor_core && c < columns.end; ++c) {
      sums[c] =
          fp8 != nullptr ? short_sum(sums[c], terms(c), *fp8) : truncated_sum(sums[c], terms(c));
    }
    for (Index c = columns.begin; narrow != nullptr && c < columns.end; ++c) {
      sums[c] = narrow->round(sums[c]);
    }
  }
}

}  // namespace fmha::selftest::simulated
