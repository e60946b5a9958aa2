#include <gmock/gmock.h>

#include <cmath>

#include "run/operands.hpp"
#include "validate/judge.hpp"
#include "validate/spot_check.hpp"
#include "variations.hpp"

namespace fmha {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

constexpr double kSigma = 0x1p-10;

// Every element should be 1, and is at first.
struct Sheet {
  explicit Sheet(std::int64_t rows = 1000)
      : shape{2, 4, rows, 16, Element::kFp32, Layout::kBshd},
        got(shape.elements(), 1),
        want{2,
             4,
             rows,
             16,
             std::make_unique<double[]>(got.size()),
             std::make_unique<float[]>(got.size())} {
    std::fill_n(want.value.get(), got.size(), 1);
    std::fill_n(want.sigma.get(), got.size(), kSigma);
  }

  std::int64_t index(std::int64_t b, std::int64_t h, std::int64_t row, std::int64_t column) const {
    return ((b * 4 + h) * shape.rows + row) * 16 + column;
  }

  void shift_all(double even, double odd) {
    for (std::size_t i = 0; i < got.size(); ++i) got[i] = 1 + (i % 2 == 0 ? even : odd);
  }

  Verdict verdict(const Rule& rule = {}) const {
    Tensor tensor(shape);
    tensor.assign(got.data());
    return judge("dq", tensor, want, rule);
  }

  Shape shape;
  std::vector<double> got;
  reference::Expected want;
};

TEST(Judge, EightSigmaPassesAndAnyMoreFails) {
  Sheet sheet;
  sheet.got.back() = 1 - 8 * kSigma;
  const TensorCheck check = sheet.verdict().check;
  EXPECT_TRUE(check.passed);
  EXPECT_EQ(check.max_z, 8);
  EXPECT_EQ(check.max_abs, 8 * kSigma);
  EXPECT_DOUBLE_EQ(check.rms_z, 8 / std::sqrt(128000.0));
  EXPECT_EQ(check.min, 1 - 8 * kSigma);
  EXPECT_EQ(check.max, 1);
  sheet.got.back() -= 0x1p-23;
  EXPECT_FALSE(sheet.verdict().check.passed);
}

TEST(Judge, MessageNamesTheWorstElementAndTheSpanOfBadRows) {
  Sheet sheet;
  sheet.got[sheet.index(0, 1, 767, 0)] = 1 - 9 * kSigma;
  sheet.got[sheet.index(0, 3, 730, 12)] = 1 + 31 * kSigma;
  sheet.got[sheet.index(1, 2, 704, 5)] = 1 + 20 * kSigma;
  EXPECT_EQ(sheet.verdict().message,
            "dq[b=0 h=3 row=730 col=12] = 1.0302734, want 1 (31 sigma); every bad row is in "
            "704..767; 3 of 128000 elements");
}

TEST(Judge, ResultBeyondFp16FailsAndSaysThatItDoesNotFit) {
  Sheet sheet;
  sheet.shape.element = Element::kFp16;
  sheet.got[0] = -HUGE_VAL;
  sheet.want.value[0] = -72830;
  EXPECT_FALSE(sheet.verdict().check.passed);
  EXPECT_THAT(sheet.verdict().message, HasSubstr("does not fit fp16: use -prec=bf16 or smaller"));
  sheet.want.value[0] = -65504;
  EXPECT_THAT(sheet.verdict().message, ::testing::EndsWith("1 of 128000 elements"));
}

TEST(Judge, NonFiniteValueFailsAndNeverReadsAsNoError) {
  for (const double value : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
    for (const Rule& rule : {Rule{}, Rule{.allclose = Allclose{1e9, 1e9}}}) {
      Sheet sheet;
      sheet.got[sheet.index(1, 0, 5, 3)] = value;
      const Verdict verdict = sheet.verdict(rule);
      EXPECT_FALSE(verdict.check.passed || verdict.check.finite);
      EXPECT_GT(verdict.check.max_z, 8);
      EXPECT_THAT(verdict.message, StartsWith("dq[b=1 h=0 row=5 col=3]"));
    }
  }
}

TEST(Judge, InfiniteReferenceMustBeMatchedExactly) {
  Sheet sheet;
  sheet.want.value[7] = sheet.got[7] = -HUGE_VAL;
  sheet.got[8] = 1 + 2 * kSigma;
  const TensorCheck check = sheet.verdict().check;
  EXPECT_TRUE(check.passed && check.finite);
  EXPECT_EQ(check.max_z, 2);
  for (const double stand_in : {-1e30, HUGE_VAL, std::nan("")}) {
    sheet.got[7] = stand_in;
    EXPECT_FALSE(sheet.verdict().check.passed) << stand_in;
  }
}

TEST(Judge, LostPrecisionFailsByRms) {
  Sheet sheet;
  sheet.shift_all(1.25 * kSigma, -1.25 * kSigma);
  EXPECT_TRUE(sheet.verdict().check.passed);
  sheet.shift_all(1.3 * kSigma, -1.3 * kSigma);
  EXPECT_THAT(sheet.verdict().message, HasSubstr("rms z 1.3"));
}

TEST(Judge, SmallCommonScaleFailsByGainInUnitsOfThePrecision) {
  Sheet sheet;
  sheet.shift_all(-0x1p-12, -0x1p-12);
  const Verdict verdict = sheet.verdict();
  EXPECT_NEAR(verdict.check.gain, 0.5 - 6 * kSigma / std::sqrt(128000.0) * 2048, 1e-9);
  EXPECT_THAT(verdict.message, HasSubstr("too small"));
  EXPECT_TRUE(sheet.verdict({.precision = Precision::kBf16, .allclose = {}}).check.passed);
}

TEST(Judge, GainCountsOnlyWhatRoundingCannotExplainOnItsSide) {
  Sheet sheet;
  sheet.shift_all(-0x1p-12, -0x1p-12);
  sheet.want.growth = 0x1p-12;
  EXPECT_FALSE(sheet.verdict().check.passed);
  std::swap(sheet.want.growth, sheet.want.shrinkage);
  EXPECT_EQ(sheet.verdict().check.gain, 0);
}

TEST(Judge, PaddingNeitherFailsNorDilutesTheFigures) {
  Sheet sheet;
  sheet.shift_all(kSigma, -kSigma);
  for (std::size_t i = 0; i < sheet.got.size(); i += 3) {
    sheet.want.sigma[i] = HUGE_VALF;
    sheet.got[i] = i % 2 == 0 ? NAN : 100;
  }
  const TensorCheck check = sheet.verdict().check;
  EXPECT_TRUE(check.passed && check.finite);
  EXPECT_EQ(check.rms_z, 1);
  EXPECT_EQ(check.max_abs, kSigma);
}

TEST(Judge, RmsAndGainNeedZeroMeanInputsAnd4096Elements) {
  Sheet enough(32), too_few(31);
  enough.shift_all(3 * kSigma, 3 * kSigma);
  too_few.shift_all(3 * kSigma, 3 * kSigma);
  EXPECT_FALSE(enough.verdict().check.passed);
  EXPECT_TRUE(enough.verdict({.zero_mean_inputs = false, .allclose = {}}).check.passed);
  EXPECT_TRUE(too_few.verdict().check.passed);
}

TEST(Judge, AllcloseReplacesTheEnvelopeBothWays) {
  Sheet sheet;
  sheet.shift_all(0.375, 0.375);
  EXPECT_TRUE(sheet.verdict({.allclose = Allclose{0.25, 0.125}}).check.passed);
  EXPECT_THAT(sheet.verdict({.allclose = Allclose{0.25, 0.12}}).message, HasSubstr("-atol=0.12"));
  sheet.shift_all(0, 0);
  EXPECT_TRUE(sheet.verdict({.allclose = Allclose{0, 0}}).check.passed);
  sheet.got[5] += kSigma;
  EXPECT_FALSE(sheet.verdict({.allclose = Allclose{0, 0}}).check.passed);
}

Problem small_problem(Mask mask = {}) {
  return {.direction = Direction::kBackward,
          .b = 2,
          .h = 6,
          .h_k = 2,
          .s = 53,
          .s_k = 37,
          .d = 16,
          .d_v = 24,
          .iperm = Layout::kBshd,
          .mask = mask};
}

// Eigen's whole answer stands in for the GPU's.
struct Solved {
  explicit Solved(const Problem& problem = small_problem())
      : operands(problem),
        forward(reference::forward(attention)),
        backward(reference::backward(attention, forward)) {}

  void check(std::uint64_t seed = 1) const {
    spot_check(attention, forward, seed);
    spot_check(attention, forward, backward, seed);
  }

  Operands operands;
  reference::Attention attention = operands.attention();
  reference::Forward forward;
  reference::Backward backward;
};

TEST(SpotCheck, AcceptsARightAnswerUnderEveryMaskAndFeature) {
  for (const Mask& mask : {Mask{}, Mask{Alignment::kTopLeft, -1, 0},
                           Mask{Alignment::kBottomRight, -1, 0}, Mask{Alignment::kTopLeft, 5, 2}}) {
    for (const testing::Variation& variation : testing::variations()) {
      EXPECT_NO_THROW(Solved(variation.applied_to(small_problem(mask))).check()) << variation.name;
    }
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      const Solved solved(testing::mixed(small_problem(mask), testing::kAllFeatures, seed));
      EXPECT_NO_THROW(solved.check(seed)) << seed;
    }
  }
}

// One key has all of a row's weight. Where it is dropped or 0, a sigma is nothing but its floor.
TEST(SpotCheck, AcceptsVerySharpBf16Inputs) {
  Problem problem = small_problem();
  problem.prec = Precision::kBf16;
  problem.scale = 200;
  for (problem.seed = 1; problem.seed < 20; ++problem.seed) {
    problem.init = problem.seed % 2 == 0 ? Init::kNormalInteger : Init::kNormal;
    problem.p_drop = problem.seed % 3 == 0 ? 0.9 : 0;
    EXPECT_NO_THROW(Solved(problem).check(problem.seed)) << problem.seed;
  }
}

TEST(SpotCheck, RejectsATenthOfASigmaInAnyTensor) {
  Problem problem = small_problem();
  problem.bias = Bias::kMatrix;
  problem.dbias = true;
  for (const double p_drop : {0.0, 0.3}) {
    problem.p_drop = p_drop;
    Solved solved(problem);
    for (reference::Expected* tensor :
         {&solved.forward.o, &solved.forward.lse, &solved.backward.dq, &solved.backward.dk,
          &solved.backward.dv, &solved.backward.dbias}) {
      // With dropout the last spots begin at query 32 and at key 0.
      const std::int64_t row = p_drop == 0 ? tensor->rows - 1 : tensor->rows == problem.s ? 32 : 0;
      const std::int64_t at =
          ((tensor->batch * tensor->heads - 1) * tensor->rows + row) * tensor->columns;
      tensor->value[at] += tensor->sigma[at] / 10;
      EXPECT_THAT([&] { solved.check(); }, ThrowsMessage<std::runtime_error>(HasSubstr("[b=1 h=")));
      tensor->value[at] -= tensor->sigma[at] / 10;
    }
  }
}

TEST(SpotCheck, RejectsAWiderEnvelope) {
  Solved solved;
  solved.backward.dq.sigma[0] *= 1.5;
  EXPECT_THAT([&] { solved.check(); },
              ThrowsMessage<std::runtime_error>(HasSubstr("dq[b=0 h=0 row=0 col=0]")));
}

}  // namespace
}  // namespace fmha
