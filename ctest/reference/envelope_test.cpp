#include <gtest/gtest.h>

#include <cmath>

#include "brute_force.hpp"
#include "simulated_kernel.hpp"

namespace fmha::reference::testing {
namespace {

constexpr double kMaxZ = 8;
constexpr double kMaxRms = 1.25;
constexpr double kMaxGain = 0.25;

struct Errors {
  double max = 0, rms = 0, gain = 0;
};

Errors judge(const Sample& sample, const Outputs& got, const Answer& want, Which which) {
  Errors errors;
  double along = 0;
  double strength = 0;
  const std::size_t count = want.value[which].values.size();
  for (std::size_t n = 0; n < count; ++n) {
    const double value = want.value[which].values[n];
    const double sigma = want.sigma[which].values[n];
    if (std::isinf(value) && got[which].values[n] == value) continue;
    const double z = (got[which].values[n] - value) / sigma;
    errors.max = std::isnan(z) ? HUGE_VAL : std::max(errors.max, std::abs(z));
    errors.rms += z * z / static_cast<double>(count);
    along += z * value / sigma;
    strength += std::pow(value / sigma, 2);
  }
  errors.rms = std::sqrt(errors.rms);
  const double u = sample.element == Element::kFp16 ? 0x1p-11 : 0x1p-8;
  if (strength > 0) errors.gain = (std::abs(along) / strength - 6 / std::sqrt(strength)) / u;
  return errors;
}

void expect_honest_kernels_pass(const Sample& sample, bool zero_mean) {
  const Answer want = solve(sample);
  for (const Kernel& kernel :
       {Kernel{.rounds_each_head = true, .scales_ds_first = true}, Kernel{.staleness = 15}}) {
    const Outputs got = simulate(sample, kernel);
    for (const Which which : kAll) {
      SCOPED_TRACE(sample.describe() + " " + kNames[which] +
                   (kernel.staleness > 0 ? " stale" : ""));
      const Errors errors = judge(sample, got, want, which);
      EXPECT_LE(errors.max, kMaxZ);
      if (!zero_mean) continue;
      EXPECT_LE(errors.rms, kMaxRms);
      EXPECT_LE(errors.gain, kMaxGain);
    }
  }
}

void expect_sigma_follows_the_formulas(const Sample& sample,
                                       Magnitude magnitude = Magnitude::kRowLengths,
                                       double slack = 1e-4) {
  const Answer got = solve(sample);
  const Answer want = brute_force(sample, magnitude);
  for (const Which which : {kO, kDq, kDk, kDv}) {
    const Ratios range = ratios(got.sigma[which], want.sigma[which]);
    EXPECT_GT(range.least, 0.9999) << sample.describe() << " " << kNames[which];
    EXPECT_LT(range.greatest, 1 + slack) << sample.describe() << " " << kNames[which];
  }
}

void multiply(Grid& grid, double factor, Element element) {
  for (double& x : grid.values) x = round_to(element, x * factor);
}

class ReferenceEnvelope : public ::testing::TestWithParam<Element> {
 protected:
  static Shape shape(Index right = -1) {
    return {.element = GetParam(),
            .h = 2,
            .s = 96,
            .s_k = 300,
            .d = 64,
            .d_v = 64,
            .scale = 0.125,
            .shift = 204,
            .right = right};
  }
};

TEST_P(ReferenceEnvelope, FollowsTheFormulasOnRandomMasksAndGroups) {
  for (Shape each : random_shapes(30, 70, 12)) {
    each.element = GetParam();
    each.scale = std::min(each.scale, 0.3);
    expect_sigma_follows_the_formulas(Sample(each));
  }
}

TEST_P(ReferenceEnvelope, BoundingTwoProductsByRowLengthsWidensItLittle) {
  for (const Fill fill : {Fill::kNormal, Fill::kUniform, Fill::kOutliers}) {
    expect_sigma_follows_the_formulas(Sample(shape(0), fill), Magnitude::kProduct, 0.01);
  }
}

// Some keys here get nothing but weights below 2^-60, which bf16 can hold and sigma cannot resolve.
TEST_P(ReferenceEnvelope, VanishingWeightsWidenItOnlyByAVanishingAmount) {
  const Sample sample(shape(0), Fill::kSharp);
  const Answer got = solve(sample);
  const Answer want = brute_force(sample, Magnitude::kProduct);
  for (const Which which : {kO, kDq, kDk, kDv}) {
    for (std::size_t n = 0; n < want.sigma[which].values.size(); ++n) {
      const double sigma = want.sigma[which].values[n];
      ASSERT_GT(got.sigma[which].values[n], 0.9999 * sigma) << kNames[which];
      ASSERT_LT(got.sigma[which].values[n], 1.01 * sigma + 0x1p-40) << kNames[which];
    }
  }
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsOnZeroMeanInputs) {
  for (const Fill fill : {Fill::kNormal, Fill::kInteger, Fill::kSharp, Fill::kOutliers}) {
    for (const Index right : {-1, 0}) expect_honest_kernels_pass(Sample(shape(right), fill), true);
  }
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsOnHardInputs) {
  for (const Fill fill : {Fill::kUniform, Fill::kLow, Fill::kRamp, Fill::kConstant}) {
    for (const Index right : {-1, 0}) expect_honest_kernels_pass(Sample(shape(right), fill), false);
  }
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsOnRandomMasksAndGroups) {
  for (Shape each : random_shapes(40, 70, 40)) {
    each.element = GetParam();
    expect_honest_kernels_pass(Sample(each), false);
  }
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsOnLongSums) {
  for (const Fill fill : {Fill::kNormal, Fill::kUniform}) {
    expect_honest_kernels_pass(Sample({.element = GetParam(), .s = 4, .s_k = 16384}, fill), false);
    expect_honest_kernels_pass(Sample({.element = GetParam(), .h = 8, .s = 2048, .s_k = 4}, fill),
                               false);
  }
}

TEST_P(ReferenceEnvelope, CatchesAScaleThatIsOnePercentOff) {
  const Sample sample(shape());
  const Outputs got = simulate(sample, {.scale_factor = 1.01});
  const Answer want = solve(sample);
  for (const Which which : kAll) {
    EXPECT_GT(judge(sample, got, want, which).rms, kMaxRms) << kNames[which];
  }
}

TEST_P(ReferenceEnvelope, CatchesOneCountedPaddingKeyInLse) {
  const Sample sample({.element = GetParam(), .s = 8, .s_k = 3328, .d = 128, .scale = 0.088});
  const Outputs got = simulate(sample, {.counts_padding_key = true});
  EXPECT_GT(judge(sample, got, solve(sample), kLse).max, kMaxZ);
}

TEST_P(ReferenceEnvelope, CatchesASixteenBitAccumulator) {
  const Sample sample(shape());
  const Outputs got = simulate(sample, {.narrow_accumulators = true});
  EXPECT_GT(judge(sample, got, solve(sample), kO).rms, kMaxRms);
}

TEST_P(ReferenceEnvelope, CatchesAHeadMissingFromAGroup) {
  const Sample sample({.element = GetParam(), .h = 64, .s = 16, .s_k = 16});
  const Outputs got = simulate(sample, {.drops_last_head = true});
  for (const Which which : {kDk, kDv})
    EXPECT_GT(judge(sample, got, solve(sample), which).max, kMaxZ);
}

INSTANTIATE_TEST_SUITE_P(, ReferenceEnvelope, ::testing::Values(Element::kFp16, Element::kBf16),
                         [](const auto& info) {
                           return info.param == Element::kFp16 ? "fp16" : "bf16";
                         });

TEST(ReferenceRange, SigmaHoldsWhereSquaresLeaveFloat32) {
  for (const double size : {0x1p-80, 0x1p80}) {
    Sample sample({.element = Element::kBf16, .h = 2, .s = 40, .s_k = 300});
    multiply(sample.v, size, sample.element);
    multiply(sample.q, std::pow(size, 0.25), sample.element);
    multiply(sample.k, std::pow(size, -0.25), sample.element);
    expect_sigma_follows_the_formulas(sample);
    expect_honest_kernels_pass(sample, false);
  }
}

TEST(ReferenceRange, SigmaCoversGradientsInFp16sSubnormals) {
  Sample sample({.h = 2, .s = 40, .s_k = 300, .scale = 3});
  multiply(sample.q, 0.1, sample.element);
  multiply(sample.d_o, 1e-4, sample.element);
  expect_sigma_follows_the_formulas(sample);
  expect_honest_kernels_pass(sample, false);
}

}  // namespace
}  // namespace fmha::reference::testing
