#include "backends/cpu/simd.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "trial.hpp"

namespace fmha::test {
namespace {

class CpuConversion : public testing::TestWithParam<fmha_type> {
 protected:
  static std::uint16_t narrowed(float x) { return cpu::narrow(GetParam(), cpu::splat(x))[0]; }
};

TEST_P(CpuConversion, WidensEveryCodeExactly) {
  for (int i = 0; i <= 0xffff; ++i) {
    const auto code = static_cast<std::uint16_t>(i);
    const double want = decode(GetParam(), code);
    const double got = cpu::widen(GetParam(), cpu::Halves{} + code)[0];
    ASSERT_TRUE(std::isnan(want) ? std::isnan(got) : got == want) << "code " << i << ": " << got;
  }
}

// Every value and every tie of both formats has 12 low zero bits as a float.
TEST_P(CpuConversion, RoundsToNearestEvenAtAndAroundEveryTie) {
  for (std::uint32_t high = 0; high < (1U << 20); ++high) {
    for (const std::uint32_t low : {0U, 1U, 0xfffU}) {
      const auto x = std::bit_cast<float>(high << 12 | low);
      if (std::isnan(x)) {
        ASSERT_TRUE(std::isnan(decode(GetParam(), narrowed(x)))) << high << " " << low;
      } else {
        ASSERT_EQ(narrowed(x), encode(GetParam(), x)) << x;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Types, CpuConversion, testing::Values(FMHA_FP16, FMHA_BF16),
                         [](const auto& info) {
                           return info.param == FMHA_FP16 ? "Fp16" : "Bf16";
                         });

TEST(CpuExp2, AgreesWithTheLibraryDownThroughTheSubnormals) {
  for (int step = 0; step < 160'000; ++step) {
    const float x = static_cast<float>(step) * -1e-3F;
    const double want = std::exp2(static_cast<double>(x));
    ASSERT_NEAR(cpu::exp2(cpu::splat(x))[0], want, 0x1p-21 * want + 0x1p-150) << x;
  }
}

TEST(CpuExp2, IsExactAtItsEndsAndKeepsNan) {
  EXPECT_EQ(cpu::exp2(cpu::splat(0))[0], 1);
  EXPECT_EQ(cpu::exp2(cpu::splat(-cpu::kInfinity))[0], 0);
  EXPECT_TRUE(std::isnan(cpu::exp2(cpu::splat(std::nanf("")))[0]));
}

TEST(CpuSoftCap, AgreesWithTheLibraryFromTinyToSaturated) {
  for (int step = -4000; step <= 4000; ++step) {
    const float x = std::copysign(std::exp2(8 - std::abs(static_cast<float>(step)) / 128),
                                  static_cast<float>(step));
    const cpu::Capped got = cpu::soft_cap(cpu::splat(x), 32);
    const double y = x / 32;
    const double slope = std::pow(std::cosh(y), -2);
    ASSERT_NEAR(got.value[0], 32 * std::tanh(y), 0x1p-21 * std::abs(32 * std::tanh(y))) << x;
    ASSERT_NEAR(got.slope[0], slope, 0x1p-21 * (1 + std::abs(y)) * slope) << x;
  }
}

}  // namespace
}  // namespace fmha::test
