// The cpu backend on 8-bit inputs, against itself on the same true values in bf16.
#include <gmock/gmock.h>

#include <cmath>

#include "backends/cpu/codes.hpp"
#include "backends/registry.hpp"
#include "trial.hpp"

namespace fmha::test {
namespace {

using Bytes = std::vector<std::uint8_t>;

class CpuEightBit : public testing::TestWithParam<fmha_type> {
 protected:
  static int largest_code() { return GetParam() == FMHA_E4M3 ? 0x7e : 0x7b; }

  // e5m2 is the high byte of fp16. e4m3 is that shifted by one more bit, times 2^8.
  static double value_of(int code) {
    const int size = code & 0x7f;
    if (GetParam() == FMHA_E5M2) return decode(FMHA_FP16, code << 8);
    return size == 0x7f ? NAN : 256 * decode(FMHA_FP16, (code - size) << 8 | size << 7);
  }

  static std::uint8_t code_of(double x) {
    return cpu::nearest_code(GetParam(), static_cast<float>(x));
  }

  // Also rounds the tensor itself. The scales are powers of 2, so bf16 holds the true values.
  static Bytes quantise(Tensor& tensor, float scale) {
    Bytes bytes;
    for (std::uint16_t& wide : tensor.codes()) {
      bytes.push_back(code_of(decode(FMHA_BF16, wide) / scale));
      if (!std::isnan(value_of(bytes.back())))
        wide = encode(FMHA_BF16, value_of(bytes.back()) * scale);
    }
    return bytes;
  }

  void prepare(const Case& c, fmha_type output) {
    wide = Trial(c);
    q = quantise(wide.q, scales[FMHA_SCALE_Q]);
    k = quantise(wide.k, scales[FMHA_SCALE_K]);
    v = quantise(wide.v, scales[FMHA_SCALE_V]);
    d_o = quantise(wide.d_o, scales[FMHA_SCALE_DO]);
    o.assign(wide.o.codes().size(), 0xff);
    narrow = wide;
    narrow.adjust = [this, output](fmha_problem& problem, fmha_buffers& buffers) {
      problem.input_type = GetParam();
      problem.output_type = output;
      buffers.q = q.data();
      buffers.k = k.data();
      buffers.v = v.data();
      buffers.d_o = d_o.data();
      buffers.scales = scales.data();
      if (output != FMHA_BF16) buffers.o = o.data();
    };
  }

  void run(fmha_direction direction) {
    wide.run(*cpu_backend(), direction);
    narrow.run(*cpu_backend(), direction);
  }

  void expect_same_gradients() {
    for (Tensor Trial::*gradient : {&Trial::dq, &Trial::dk, &Trial::dv, &Trial::dbias}) {
      EXPECT_EQ((narrow.*gradient).codes(), (wide.*gradient).codes());
    }
  }

  static constexpr std::int64_t kRows = 150;
  std::array<float, FMHA_SCALE_COUNT> scales = {0x1p-3F, 0x1p-5F, 0x1p-4F, 1, 0x1p-6F};
  Trial wide{{}}, narrow{{}};
  Bytes q, k, v, o, d_o;
};

TEST_P(CpuEightBit, EveryCodeHasItsValueAndComesBack) {
  for (int code = 0; code < 256; ++code) {
    const float value = cpu::values_of_codes(GetParam())[code];
    EXPECT_THAT(value, testing::NanSensitiveFloatEq(static_cast<float>(value_of(code)))) << code;
    if (std::isfinite(value)) {
      EXPECT_EQ(code_of(value), code);
    }
  }
}

TEST_P(CpuEightBit, RoundsTiesToEvenAndSaturates) {
  for (int code = 0; code < largest_code(); ++code) {
    const auto tie = static_cast<float>((value_of(code) + value_of(code + 1)) / 2);
    EXPECT_EQ(code_of(std::nextafter(tie, 0.0F)), code);
    EXPECT_EQ(code_of(tie), code + code % 2);
    EXPECT_EQ(code_of(-std::nextafter(tie, INFINITY)), 0x80 + code + 1);
  }
  EXPECT_EQ(code_of(1e30), largest_code());
  EXPECT_EQ(code_of(-HUGE_VAL), 0x80 + largest_code());
  EXPECT_TRUE(std::isnan(value_of(code_of(NAN))));
}

TEST_P(CpuEightBit, AppliesEveryScaleInBothDirections) {
  const Case plain = {.type = FMHA_BF16, .b = 2, .h = 2, .s = kRows, .s_k = kRows, .d_v = 24};
  Case featured = plain;
  featured.inputs = Storage::kPaddedColumnMajor;
  featured.sequences = {{0, 3, 20, 1, 140}, {1, 0, 149, 9, 7}};
  featured.soft_cap = 2;
  featured.bias = FMHA_ELEMENTWISE_BIAS;
  featured.dbias = true;
  featured.drop_256ths = 51;
  featured.splits = 3;
  for (const Case& c : {plain, featured}) {
    prepare(c, FMHA_BF16);
    run(FMHA_FORWARD);
    run(FMHA_BACKWARD);
    EXPECT_EQ(narrow.o.codes(), wide.o.codes());
    EXPECT_THAT(narrow.lse, testing::Pointwise(testing::NanSensitiveFloatEq(), wide.lse));
    expect_same_gradients();
  }
}

TEST_P(CpuEightBit, WritesASaturatingOutputAndReadsItInBackward) {
  const float scale = scales[FMHA_SCALE_O] = GetParam() == FMHA_E4M3 ? 0x1p-11F : 0x1p-18F;
  prepare({.type = FMHA_BF16, .s = kRows, .s_k = kRows}, GetParam());
  run(FMHA_FORWARD);
  for (std::size_t i = 0; i < o.size(); ++i) {
    // Rounding to bf16 first can only carry a value over a tie.
    const double want = wide.o.get(i) / scale;
    ASSERT_THAT(o[i], testing::AnyOf(code_of(want * (1 - 0x1p-8)), code_of(want * (1 + 0x1p-8))))
        << i;
    wide.o.set(i, value_of(o[i]) * scale);
  }
  EXPECT_THAT(o, testing::Contains(largest_code()));
  run(FMHA_BACKWARD);
  expect_same_gradients();
}

INSTANTIATE_TEST_SUITE_P(, CpuEightBit, testing::Values(FMHA_E4M3, FMHA_E5M2),
                         [](const auto& info) {
                           return info.param == FMHA_E4M3 ? "e4m3" : "e5m2";
                         });

}  // namespace
}  // namespace fmha::test
