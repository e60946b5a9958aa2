#include <gtest/gtest.h>

#include <cmath>

#include "figures.hpp"
#include "formulas.hpp"
#include "simulate.hpp"

namespace fmha::reference::testing {
namespace {

void expect_honest_kernels_pass(const Sample& sample, bool zero_mean) {
  const Answer want = solve(sample);
  std::vector<Kernel> kernels = {{{.rounds_each_head = true,
                                   .scales_ds_first = true,
                                   .rescales_first = true,
                                   .starts_at_sink = true}},
                                 {{.staleness = 15, .tanh = Tanh::kElevenBits}}};
  if (sample.soft_cap == 0) kernels.push_back({.given = &want.value});
  if (sample.soft_cap > 0) {
    kernels.push_back({.design = {.tanh = Tanh::kAlwaysLarge}, .given = &want.value});
    kernels.push_back({.design = {.tanh = Tanh::kAlwaysSmall}});
  }
  for (const Kernel& kernel : kernels) {
    const Outputs got = simulate(sample, kernel);
    for (const Which which : kAll) {
      SCOPED_TRACE(sample.describe() + " " + kNames[which] + " of kernel " +
                   std::to_string(&kernel - kernels.data()));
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
  const Answer want = by_formulas(sample, magnitude);
  for (const Which which : kAll) {
    if (which == kLse && magnitude == Magnitude::kProduct) continue;  // it has nothing else
    const Ratios range = ratios(got.sigma[which], want.sigma[which]);
    EXPECT_GT(range.least, 0.9999) << sample.describe() << " " << kNames[which];
    EXPECT_LT(range.greatest, 1 + slack) << sample.describe() << " " << kNames[which];
  }
}

// The same, but for floors far below any value that is not made of vanishing weights alone.
void expect_sigma_is_near_the_formulas(const Sample& sample, Magnitude magnitude, double slack) {
  SCOPED_TRACE(sample.describe());
  const Answer got = solve(sample);
  const Answer want = by_formulas(sample, magnitude);
  for (const Which which : {kO, kDq, kDk, kDv, kDbias, kDsinks}) {
    for (std::size_t n = 0; n < want.sigma[which].values.size(); ++n) {
      const double sigma = want.sigma[which].values[n];
      ASSERT_GE(got.sigma[which].values[n], 0.9999 * sigma) << kNames[which];
      ASSERT_LE(got.sigma[which].values[n], (1 + slack) * sigma + 0x1p-40) << kNames[which];
    }
  }
}

void expect_caught(const Sample& sample, const Kernel& faulty, const std::vector<Which>& tensors) {
  const Outputs got = simulate(sample, faulty);
  const Answer want = solve(sample);
  for (const Which which : tensors) {
    EXPECT_GT(judge(sample, got, want, which).max, kMaxZ)
        << sample.describe() << " " << kNames[which];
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
  const Sample sharp(shape(0), Fill::kSharp);
  expect_sigma_is_near_the_formulas(sharp, Magnitude::kRowLengths, 1e-4);
  expect_sigma_is_near_the_formulas(sharp, Magnitude::kProduct, 0.02);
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

// Truncation moves all scores one way, and backward's LSE does not move with them. A dO with a mean
// lets that add up over the rows.
TEST_P(ReferenceEnvelope, PassesHonestKernelsOnFarScoresWithEachFeature) {
  for (const Fill fill : {Fill::kHigh, Fill::kVeryLow}) {
    for (const unsigned features : {0U, +kCap, +kBias, +kAlibi, +kDropout, kEveryFeature - kCap}) {
      const Shape wide = {.element = GetParam(), .s = 200, .s_k = 12, .d = 256, .scale = 0.0625};
      Sample sample(with_features(wide, features), fill);
      for (double& x : sample.d_o.values) x = round_to(GetParam(), (x + 2) / 16);
      expect_honest_kernels_pass(sample, false);
    }
  }
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsWhoseScoresAreLargeByTheirScale) {
  const Shape steep = {
      .element = GetParam(), .s = 400, .s_k = 100, .d = 256, .d_v = 64, .scale = 0.5};
  expect_honest_kernels_pass(Sample(steep, Fill::kSharp), true);
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsWhoseRowsAllRoundTheirOutputAlike) {
  const Shape flat = {.element = GetParam(), .s = 1500, .s_k = 100, .scale = 0.001};
  expect_honest_kernels_pass(Sample(flat, Fill::kUniform), false);
}

// Every row gives a key nearly the same weight, so underflow takes the same from all.
TEST_P(ReferenceEnvelope, PassesHonestKernelsWhoseRowsAllUnderflowAlike) {
  Sample sample({.element = GetParam(), .s = 3000, .s_k = 80, .scale = 0.125}, Fill::kRamp);
  for (double& x : sample.d_o.values) x = round_to(GetParam(), (x + 2) / 16);
  expect_honest_kernels_pass(sample, false);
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
  for (const Which which : {kO, kLse, kDq, kDk, kDv}) {
    EXPECT_GT(judge(sample, got, want, which).rms, kMaxRms) << kNames[which];
  }
}

TEST_P(ReferenceEnvelope, CatchesOneCountedPaddingKeyInLse) {
  const Sample sample({.element = GetParam(), .s = 8, .s_k = 3328, .d = 128, .scale = 0.088});
  const Outputs got = simulate(sample, {.flaw = Flaw::kCountedPaddingKey});
  EXPECT_GT(judge(sample, got, solve(sample), kLse).max, kMaxZ);
}

TEST_P(ReferenceEnvelope, CatchesASixteenBitAccumulator) {
  const Sample sample(shape());
  const Outputs got = simulate(sample, {.flaw = Flaw::kFp8OutputSum});
  EXPECT_GT(judge(sample, got, solve(sample), kO).rms, kMaxRms);
}

TEST_P(ReferenceEnvelope, CatchesAHeadMissingFromAGroup) {
  const Sample sample({.element = GetParam(), .h = 64, .s = 16, .s_k = 16});
  const Outputs got = simulate(sample, {.drops_last_head = true});
  for (const Which which : {kDk, kDv})
    EXPECT_GT(judge(sample, got, solve(sample), which).max, kMaxZ);
}

TEST_P(ReferenceEnvelope, FollowsTheFormulasWithEveryCombinationOfFeatures) {
  for (Shape each : random_featured_shapes(62, 70, 12)) {
    each.element = GetParam();
    each.scale = std::min(each.scale, 0.3);
    // Dropout and -inf leave elements with no weight at all, and in bf16 those meet sigma's floors.
    if (GetParam() == Element::kFp16) expect_sigma_follows_the_formulas(Sample(each));
    expect_sigma_is_near_the_formulas(Sample(each), Magnitude::kRowLengths, 1e-4);
  }
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsOnRowsOfFewKeys) {
  const Shape causal = {.element = GetParam(),
                        .h = 256,
                        .h_k = 256,
                        .s = 4,
                        .s_k = 4,
                        .d = 64,
                        .d_v = 256,
                        .scale = 0.125,
                        .right = 0};
  expect_honest_kernels_pass(Sample(causal, Fill::kUniform), false);
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsWhoseRowsAllRoundDropoutsFactorAlike) {
  for (const int drop : {1, 2, 26, 51, 77, 200}) {
    Shape few = {.element = GetParam(), .s = 512, .d_v = 32, .drop_256ths = drop};
    for (few.s_k = 1; few.s_k < 4; ++few.s_k) {
      expect_honest_kernels_pass(Sample(few, Fill::kUniform), false);
    }
    few.s_k = 32;
    for (const Fill fill : {Fill::kSharp, Fill::kNormal})
      expect_honest_kernels_pass(Sample(few, fill), true);
  }
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsWithEachFeatureAndWithAll) {
  for (const unsigned features : kAloneAndTogether) {
    Shape narrow = shape();
    if (features != kEveryFeature) narrow.d = narrow.d_v = 16;
    for (const Fill fill : {Fill::kNormal, Fill::kInteger, Fill::kSharp, Fill::kUniform}) {
      const auto seed = static_cast<unsigned>(fill);
      expect_honest_kernels_pass(Sample(with_features(narrow, features, seed), fill),
                                 fill != Fill::kUniform);
    }
  }
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsWithEveryCombinationOfFeatures) {
  for (Shape each : random_featured_shapes(62, 70, 40)) {
    each.element = GetParam();
    expect_honest_kernels_pass(Sample(each), false);
  }
}

void expect_formulas_and_passes(const std::vector<Shape>& shapes, Element element) {
  for (Shape each : shapes) {
    each.element = element;
    each.scale = std::min(each.scale, 0.3);
    const Sample sample(each);
    if (element == Element::kFp16) expect_sigma_follows_the_formulas(sample);
    expect_sigma_is_near_the_formulas(sample, Magnitude::kRowLengths, 1e-4);
    expect_honest_kernels_pass(sample, false);
  }
}

TEST_P(ReferenceEnvelope, FollowsTheFormulasAndPassesHonestKernelsWithSinksAndMasks) {
  expect_formulas_and_passes(random_masked_shapes(56, 50, 8), GetParam());
}

TEST_P(ReferenceEnvelope, FollowsTheFormulasAndPassesHonestKernelsWithListsAndAVThatLiesInK) {
  expect_formulas_and_passes(random_latent_shapes(42, 50, 8), GetParam());
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsAndCatchesAWrongScaleOnLatentHeads) {
  Shape latent = {.element = GetParam(),
                  .h = 4,
                  .s = 8,
                  .s_k = 100,
                  .d = 576,
                  .d_v = 512,
                  .scale = 0.04,
                  .v_in_k = true};
  for (const Index topk : {0, 40}) {
    latent.topk = topk;
    const Sample sample(latent);
    expect_honest_kernels_pass(sample, true);
    const Outputs got = simulate(sample, {.scale_factor = 1.01});
    const Answer want = solve(sample);
    for (const Which which : {kO, kLse, kDq, kDk}) {
      const Errors errors = judge(sample, got, want, which);
      EXPECT_TRUE(errors.rms > kMaxRms || errors.gain > kMaxGain) << kNames[which];
    }
  }
}

// The scores' errors no longer cancel in O where the sink is as far away as they are.
TEST_P(ReferenceEnvelope, PassesHonestKernelsWhereverTheSinkLies) {
  const Shape few = {.element = GetParam(), .h = 3, .s = 40, .s_k = 60, .d = 32, .has_sinks = true};
  for (const auto& [fill, level] : {std::pair{Fill::kUniform, 0.0F},
                                    {Fill::kInteger, 0.0F},
                                    {Fill::kHigh, 120.0F},
                                    {Fill::kLow, 0.0F},
                                    {Fill::kVeryLow, -60'000.0F}}) {
    Sample sample(few, fill);
    sample.sinks = {level - 30, level + 5, level + 12};
    expect_honest_kernels_pass(sample, false);
  }
}

// Inputs that are all positive let an error of tanh that has one sign add up.
TEST_P(ReferenceEnvelope, PassesAnyTanhThatKeepsItsPromise) {
  for (const double cap : {0.5, 3.0, 50.0}) {
    for (const Fill fill : {Fill::kNormal, Fill::kUniform, Fill::kLow, Fill::kRamp}) {
      const Sample sample({.element = GetParam(),
                           .s = 512,
                           .s_k = 64,
                           .d = 16,
                           .d_v = 16,
                           .scale = 0.5,
                           .soft_cap = cap},
                          fill);
      expect_honest_kernels_pass(sample, fill == Fill::kNormal);
    }
  }
}

TEST_P(ReferenceEnvelope, PassesHonestKernelsWhenBiasesAreLarge) {
  Sample biased(with_features(shape(), kBias));
  for (double& x : biased.bias.values) x = round_to(GetParam(), x - 30000);
  expect_honest_kernels_pass(biased, true);

  Sample far(with_features(shape(), kAlibi));
  far.alibi_shift = -20000;
  far.slopes = {0.70710677F, 0.5F};
  expect_honest_kernels_pass(far, true);
}

TEST_P(ReferenceEnvelope, CatchesASlopeThatIsOnePercentOff) {
  for (const unsigned features : {kAlibi, kEveryFeature}) {
    const Sample sample(with_features(shape(), features));
    const Outputs got = simulate(sample, {.slope_factor = 1.01});
    EXPECT_GT(judge(sample, got, solve(sample), kLse).max, kMaxZ) << sample.describe();
  }
}

TEST_P(ReferenceEnvelope, CatchesTheSlopeOfAnotherHeadInEveryTensor) {
  for (const unsigned features : {kAlibi | kBias, +kEveryFeature}) {
    const Sample sample(with_features(shape(), features));
    expect_caught(sample, {.slope_factor = std::sqrt(0.5)}, {kO, kLse, kDq, kDk, kDv, kDbias});
  }
}

TEST_P(ReferenceEnvelope, CatchesAMissingRescale) {
  for (const unsigned features : {kDropout, kEveryFeature}) {
    expect_caught(Sample(with_features(shape(), features)), {.flaw = Flaw::kNoDropoutGain},
                  {kO, kDq, kDk, kDv});
  }
}

TEST_P(ReferenceEnvelope, GainCatchesAMissingRescaleAtTheLeastDropout) {
  Sample sample(shape());
  sample.drop_256ths = 1;
  const Outputs got = simulate(sample, {.flaw = Flaw::kNoDropoutGain});
  const Answer want = solve(sample);
  for (const Which which : {kO, kDq, kDk, kDv}) {
    EXPECT_GT(judge(sample, got, want, which).gain, kMaxGain) << kNames[which];
  }
}

TEST_P(ReferenceEnvelope, CatchesAMissingCapDerivative) {
  for (const unsigned features : {kCap, kEveryFeature}) {
    expect_caught(Sample(with_features(shape(), features)), {.flaw = Flaw::kNoCapSlope},
                  {kDq, kDk});
  }
}

TEST_P(ReferenceEnvelope, CatchesADbiasThatIsOnePercentOff) {
  const Sample sample(with_features(shape(), kBias));
  const Outputs got = simulate(sample, {.dbias_factor = 1.01});
  EXPECT_GT(judge(sample, got, solve(sample), kDbias).gain, kMaxGain);
}

INSTANTIATE_TEST_SUITE_P(, ReferenceEnvelope, ::testing::Values(Element::kFp16, Element::kBf16),
                         [](const auto& info) {
                           return info.param == Element::kFp16 ? "fp16" : "bf16";
                         });

TEST(ReferenceGain, ALongSumShrinksPastTheLimitButWithinItsLeeway) {
  const Sample sample({.s = 2, .s_k = 1 << 18, .d = 1, .d_v = 16, .scale = 0.1});
  const Answer want = solve(sample);
  const double loss = -judge(sample, simulate(sample, {}), want, kO).slope;
  EXPECT_GT(loss, kMaxGain * 0x1p-11);
  EXPECT_LT(loss, want.shrinkage[kO]);
  EXPECT_GT(loss, want.shrinkage[kO] / 5);
}

// A step of 0.001 is nearly two of fp16's roundings, so neighbouring weights err alike.
TEST(ReferenceCoincidence, PassesHonestKernelsWhoseScoresLieOnALattice) {
  const Sample sample({.h = 32, .h_k = 32, .s = 128, .s_k = 32, .d = 4, .scale = 0.001},
                      Fill::kInteger);
  const Answer want = solve(sample);
  const Errors errors = judge(sample, simulate(sample, {}), want, kO);
  EXPECT_GT(std::abs(errors.slope), 0.1 * 0x1p-11);
  EXPECT_LT(errors.gain, 0);
  EXPECT_LT(want.growth[kO], 0x1p-12);
}

TEST(ReferenceCoincidence, PassesHonestKernelsWhoseRowsShareALattice) {
  const Shape flat = {.h = 2, .h_k = 2, .s = 24, .s_k = 4001, .d = 4, .scale = 0.001};
  expect_honest_kernels_pass(Sample(flat, Fill::kInteger), true);
}

TEST(ReferenceCoincidence, PassesHonestKernelsWhoseKeysRepeatAFewValuesOfDs) {
  const Shape narrow = {.element = Element::kBf16, .s = 40, .s_k = 8000, .d = 2, .d_v = 2};
  expect_honest_kernels_pass(Sample(narrow, Fill::kInteger), false);
}

TEST(ReferenceCoincidence, PassesHonestKernelsWhoseRowsShareTwoWeightsOnALattice) {
  const Shape pairs = {.h = 512, .h_k = 512, .s = 8, .s_k = 2, .d = 4, .scale = 0.001};
  const Sample sample(pairs, Fill::kInteger);
  const Answer want = solve(sample);
  const Errors errors = judge(sample, simulate(sample, {}), want, kDv);
  EXPECT_GT(std::abs(errors.slope), 0.1 * 0x1p-11);
  EXPECT_LT(std::abs(errors.slope), want.growth[kDv]);
}

Sample waves(const Shape& shape) { return Sample(shape, Fill::kWaves); }

TEST(ReferenceCoincidence, PassesHonestKernelsOnWaves) {
  for (const auto& [s, s_k] : {std::pair{4000, 16}, {16, 4000}}) {
    expect_honest_kernels_pass(
        waves({.element = Element::kBf16, .s = s, .s_k = s_k, .d_v = 16, .scale = 0.001}), false);
  }
}

TEST(ReferenceCoincidence, CatchesAScaleThatIsOnePercentOffOnWaves) {
  const Sample sample = waves({.s = 16, .s_k = 3328, .d = 64, .d_v = 64, .scale = 0.05});
  expect_caught(sample, {.scale_factor = 1.01}, {kO, kLse});
}

// 1 / 255 lies midway between two numbers of bf16.
TEST(ReferenceCoincidence, PassesHonestKernelsWhoseWeightsAllLieByATie) {
  const Shape flat = {
      .element = Element::kBf16, .h = 8, .h_k = 8, .s = 64, .s_k = 255, .scale = 0.00003};
  expect_honest_kernels_pass(Sample(flat), true);
}

// Key 0 takes nearly all weight. The others get 3 t, midway between two subnormal numbers.
TEST(ReferenceCoincidence, PassesHonestKernelsWhoseSubnormalWeightsLieByATie) {
  Sample sample({.s = 200, .s_k = 64, .d_v = 64, .scale = 0.125}, Fill::kLow);
  for (Index j = 0; j < sample.s_k; ++j) {
    sample.k(0, j, 0) = j == 0 ? 0 : round_to(sample.element, std::log(3 * 0x1p-25) / 8);
  }
  EXPECT_LT(judge(sample, simulate(sample, {}), solve(sample), kDv).rms, 1);
}

// Behind key 0, the others have a dS of nearly t in row 0, and of more in each further row. Designs
// differ in the row where that is a tie. K has no mean, so only its direction makes errors add up.
TEST(ReferenceCoincidence, PassesHonestKernelsWhoseSubnormalDsLieByATie) {
  constexpr Index kKeys = 8192;
  Sample sample({.s = 12, .s_k = kKeys, .d = 4, .d_v = 1, .scale = 0.25}, Fill::kNormal);
  for (Index j = 0; j < kKeys; ++j) {
    sample.k(0, j, 0) = sample.v(0, j, 0) = j == 0 ? 1 : 0;
  }
  for (Index i = 0; i < sample.s; ++i) {
    for (Index c = 0; c < sample.d; ++c) sample.q(0, i, c) = c == 0 ? 48 : c == 1 ? 0.125 : 0;
    const double light = std::exp(-12), top = 1 / (1 + kKeys * light);
    sample.d_o(0, i, 0) =
        round_to(sample.element, (1 + static_cast<double>(i)) * 0x1p-25 / light / top / top);
  }
  expect_honest_kernels_pass(sample, false);
  const Answer want = solve(sample);
  EXPECT_GT(std::abs(simulate(sample, {})[kDq](0, 0, 1) - want.value[kDq](0, 0, 1)),
            want.sigma[kDq](0, 0, 1) / 2);
}

TEST(ReferenceCoincidence, LeavesOtherProblemsNoLeeway) {
  const Shape usual = {.s = 64, .s_k = 512, .d = 64, .scale = 0.125};
  EXPECT_EQ(solve(Sample(usual)).growth[kO], 0);
  EXPECT_LT(solve(Sample(usual, Fill::kInteger)).growth[kDv], 0.03 * 0x1p-11);
}

TEST(ReferenceGain, CountsOnlyTheTermsThatAWindowShows) {
  const Answer answer = solve(Sample({.h = 2, .s = 3000, .s_k = 3000, .left = 31, .right = 0}));
  EXPECT_EQ(answer.shrinkage[kO], 6 * 0x1p-24);
  EXPECT_DOUBLE_EQ(answer.shrinkage[kDk] - answer.growth[kDk], 8 * 0x1p-24);
  EXPECT_EQ(answer.growth[kO], 0);
}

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
