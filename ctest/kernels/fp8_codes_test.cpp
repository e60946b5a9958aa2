// The conversions that targets with no fp8 instructions use, against the formats' definition.
#define FMHA_EMULATED_LANES 32
#include "target/fp8.cuh"

#include <gtest/gtest.h>

#include "fp8_codes_cases.hpp"

namespace fmha::kernels {
namespace {

class Fp8Type : public ::testing::TestWithParam<Element> {};

TEST_P(Fp8Type, EveryCodeWidensExactlyInEveryPlace) {
  for (uint32_t first = 0; first < 256; ++first) {
    const Piece wide = widen(GetParam(), Codes{{four_codes(first), four_codes(first + 4)}});
    for (uint32_t place = 0; place < 8; ++place) {
      const uint32_t code = (first + place) % 256;
      EXPECT_PRED2(is_same_value, unpack_bf16(wide.values[place / 2]).values[place % 2],
                   value_of(GetParam(), code))
          << "code " << code << " in place " << place;
    }
  }
}

TEST_P(Fp8Type, RoundsToNearestEvenAndSaturates) {
  for (const auto [value, code] : rounding_cases(GetParam())) {
    EXPECT_EQ(pack_codes(GetParam(), value, 0, 0, value), code | code << 24) << value;
    EXPECT_EQ(pack_codes(GetParam(), 0, value), code << 8) << value;
  }
}

INSTANTIATE_TEST_SUITE_P(Both, Fp8Type, ::testing::Values(Element::kE4m3, Element::kE5m2));

}  // namespace
}  // namespace fmha::kernels
