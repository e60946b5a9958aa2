// How tensor cores add products to an accumulator.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "sample.hpp"

namespace fmha::reference::testing {

struct Factors {
  double a, b;
};

class TensorCore {
 public:
  // With kNone the inputs have 16 bits.
  explicit TensorCore(Narrow inputs) : inputs_(inputs) {}

  Index step() const { return inputs_ == Narrow::kNone ? 16 : kShortStep; }

  // Adds the products of term(first) ... term(end - 1) to `sum`.
  template <class Term>
  float add(float sum, Index first, Index end, Term term) const {
    for (; first < end; first += step()) {
      const Index last = std::min(first + step(), end);
      sum = inputs_ == Narrow::kNone ? full_step(sum, first, last, term)
                                     : short_step(sum, first, last, term);
    }
    return sum;
  }

 private:
  static constexpr Index kShortStep = 32;
  static constexpr int kShortBits = 13;

  static int exponent(double x) {
    return static_cast<int>(std::bit_cast<std::uint64_t>(x) >> 52 & 0x7FF) - 1023;
  }

  template <class Term>
  static float full_step(double sum, Index first, Index end, Term term) {
    for (Index n = first; n < end; ++n) {
      const Factors x = term(n);
      sum += x.a * x.b;
    }
    const auto nearest = static_cast<float>(sum);
    return std::abs(nearest) > std::abs(sum) ? std::nextafter(nearest, 0.0F) : nearest;
  }

  // Hopper's 8-bit wgmma. A product's exponent is the sum of its factors', before normalising.
  template <class Term>
  float short_step(double sum, Index first, Index end, Term term) const {
    const int least = inputs_ == Narrow::kE4m3 ? -6 : -14;
    std::array<double, kShortStep> products = {};
    int top = std::max(exponent(sum), -126);
    for (Index n = first; n < end; ++n) {
      const Factors x = term(n);
      products[n - first] = x.a * x.b;
      if (x.a * x.b == 0) continue;
      top = std::max(top, std::max(exponent(x.a), least) + std::max(exponent(x.b), least));
    }
    const double per_unit = std::ldexp(1, kShortBits - top);
    double units = std::trunc(sum * per_unit);
    for (const double product : products) units += std::trunc(product * per_unit);
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(units / per_unit));
    return std::bit_cast<float>(bits & ~0U << (23 - kShortBits));
  }

  Narrow inputs_;
};

}  // namespace fmha::reference::testing
