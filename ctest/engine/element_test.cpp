// The 8-bit floats, against their definition and a search for the nearest number.
#include "tensors/element.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <vector>

#include "tensors/guarded_buffer.hpp"

namespace fmha {
namespace {

// From the Open Compute Project's "8-bit Floating Point Specification".
struct Definition {
  Element element;
  int mantissas, bias;
  int largest_code;
  float largest, least;
};

constexpr int kSign = 0x80;

class EightBits : public ::testing::TestWithParam<Definition> {
 protected:
  static double defined(int code, int bias = GetParam().bias) {
    const int exponent = code / GetParam().mantissas;
    const double fraction = static_cast<double>(code % GetParam().mantissas) / GetParam().mantissas;
    if (exponent == 0) return fraction * std::pow(2.0, 1 - bias);
    return (1 + fraction) * std::pow(2.0, exponent - bias);
  }

  static int nearest(float value) {
    const double magnitude = std::min(std::abs(value), GetParam().largest);
    int best = 0;
    for (int code = 1; code <= GetParam().largest_code; ++code) {
      const double lead = std::abs(defined(best) - magnitude) - std::abs(defined(code) - magnitude);
      if (lead > 0 || (lead == 0 && code % 2 == 0)) best = code;
    }
    return with_sign(std::signbit(value) ? kSign : 0, best);
  }

  static int with_sign(int sign, int code) { return code == 0 ? 0 : sign + code; }

  static int code_of(float value, float scale = 1) {
    std::byte code{};
    encode(GetParam().element, {&value, 1}, &code, scale);
    return std::to_integer<int>(code);
  }

  static float value_of(int code, float scale = 1) {
    const auto stored = static_cast<std::byte>(code);
    float value = 0;
    decode(GetParam().element, &stored, {&value, 1}, scale);
    return value;
  }
};

TEST_P(EightBits, EveryCodeHasItsValueAndComesBack) {
  for (int code = 0; code < 256; ++code) {
    const float value = value_of(code);
    if (code % kSign <= GetParam().largest_code) {
      EXPECT_EQ(std::abs(value), defined(code % kSign)) << code;
      EXPECT_EQ(std::signbit(value), code >= kSign) << code;
      const int again = with_sign(code & kSign, code % kSign);
      EXPECT_EQ(code_of(value), again);
      EXPECT_EQ(code_of(value_of(code, 0.0123F), 0.0123F), again);
    } else if (GetParam().element == Element::kE5m2 && code % kSign == 0x7C) {
      EXPECT_EQ(value, code < kSign ? INFINITY : -INFINITY);
    } else {
      EXPECT_TRUE(std::isnan(value)) << code;
    }
  }
  EXPECT_EQ(value_of(1), GetParam().least);
  EXPECT_EQ(value_of(GetParam().largest_code), GetParam().largest);
  EXPECT_EQ(largest_of(GetParam().element), GetParam().largest);
}

// The first tie is half the smallest subnormal.
TEST_P(EightBits, EveryTieGoesToTheEvenCodeAndItsNeighboursToTheNearest) {
  for (int below = 0; below < GetParam().largest_code; ++below) {
    EXPECT_EQ(spacing_at(GetParam().element, defined(below)), defined(below + 1) - defined(below));
    for (const int sign : {0, kSign}) {
      const auto tie =
          static_cast<float>((defined(below) + defined(below + 1)) / (sign == 0 ? 2 : -2));
      EXPECT_EQ(code_of(tie), with_sign(sign, below + below % 2)) << tie;
      EXPECT_EQ(code_of(std::nextafter(tie, 0.0F)), with_sign(sign, below)) << tie;
      EXPECT_EQ(code_of(std::nextafter(tie, 2 * tie)), sign + below + 1) << tie;
    }
  }
}

TEST_P(EightBits, ALongRunOfAllMagnitudesRoundsToTheNearest) {
  std::vector<float> values;
  for (std::uint32_t bits = 1; bits < std::bit_cast<std::uint32_t>(FLT_MAX); bits += 500'009) {
    values.push_back(std::bit_cast<float>(bits | bits << 31));
  }
  std::vector<std::byte> codes(values.size());
  encode(GetParam().element, values, codes.data());
  for (std::size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(std::to_integer<int>(codes[i]), nearest(values[i])) << values[i];
  }
}

// An MI300's types have a bias that is larger by one, and NaN in the place of -0.
TEST_P(EightBits, ReadAsFnuzWithTwiceTheScaleEveryNumberIsTheSame) {
  for (const float value : {-0.0F, -GetParam().least / 4, -GetParam().least, 0.3F, -FLT_MAX}) {
    const int code = code_of(value);
    ASSERT_NE(code, kSign) << value;
    const double fnuz = defined(code % kSign, GetParam().bias + 1) * (code < kSign ? 1 : -1);
    EXPECT_EQ(2 * fnuz, value_of(code)) << value;
  }
}

TEST_P(EightBits, WhatIsTooLargeSaturatesAndNanStays) {
  for (const float value : {GetParam().largest * 1.1F, FLT_MAX, INFINITY}) {
    EXPECT_EQ(code_of(value), GetParam().largest_code);
    EXPECT_EQ(code_of(-value, 0.5), GetParam().largest_code + kSign);
  }
  EXPECT_TRUE(std::isnan(value_of(code_of(NAN))));
  EXPECT_TRUE(std::isnan(value_of(code_of(-NAN))));
  EXPECT_TRUE(std::isnan(value_of(std::to_integer<int>(kPoison))));
}

INSTANTIATE_TEST_SUITE_P(
    , EightBits,
    ::testing::Values(Definition{Element::kE4m3, 8, 7, 0x7E, 448, 0x1p-9F},
                      Definition{Element::kE5m2, 4, 15, 0x7B, 57344, 0x1p-16F}),
    [](const auto& type) { return type.param.element == Element::kE4m3 ? "E4m3" : "E5m2"; });

}  // namespace
}  // namespace fmha
