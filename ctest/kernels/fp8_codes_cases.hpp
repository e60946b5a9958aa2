// What conversions of the fp8 types must give, from the formats' definition.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "base/element.hpp"

namespace fmha::kernels {

inline float value_of(Element type, uint32_t code) {
  const bool e4m3 = type == Element::kE4m3;
  const int steps = e4m3 ? 8 : 4;  // in a binade
  const int exponent = static_cast<int>(code & 0x7f) / steps;
  const int fraction = static_cast<int>(code & 0x7f) % steps;
  const float sign = code < 0x80 ? 1 : -1;
  if (e4m3 ? (code & 0x7f) == 0x7f : exponent == 31) {
    return fraction == 0 ? sign * kInfinity : std::numeric_limits<float>::quiet_NaN();
  }
  const int significand = exponent == 0 ? 2 * fraction : steps + fraction;
  return sign * std::ldexp(static_cast<float>(significand) / static_cast<float>(steps),
                           exponent - (e4m3 ? 7 : 15));
}

inline bool is_same_value(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

// Codes that count up from `first`, modulo 256.
inline uint32_t four_codes(uint32_t first) {
  uint32_t four = 0;
  for (uint32_t i = 0; i < 4; ++i) four |= (first + i) % 256 << 8 * i;
  return four;
}

struct Rounding {
  float value;
  uint32_t code;
};

// Every finite code, every tie between two and the floats beside it, and what lies out of range.
inline std::vector<Rounding> rounding_cases(Element type) {
  const uint32_t top = type == Element::kE4m3 ? 0x7e : 0x7b;
  std::vector<Rounding> cases = {{std::numeric_limits<float>::quiet_NaN(), 0x7f}};
  const auto add = [&](float value, uint32_t code) {
    cases.insert(cases.end(), {{value, code}, {-value, code | 0x80}});
  };
  for (uint32_t code = 0; code < top; ++code) {
    const float tie = (value_of(type, code) + value_of(type, code + 1)) / 2;
    add(value_of(type, code), code);
    add(std::nextafter(tie, 0.0F), code);
    add(tie, code + code % 2);
    add(std::nextafter(tie, kInfinity), code + 1);
  }
  for (const float factor : {1.0F, 1.04F, 1.08F, 2.0F, 1e30F, kInfinity}) {
    add(value_of(type, top) * factor, top);
  }
  add(std::numeric_limits<float>::denorm_min(), 0);
  return cases;
}

}  // namespace fmha::kernels
