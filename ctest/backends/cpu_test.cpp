#include <gmock/gmock.h>
#include <omp.h>

#include <cmath>
#include <limits>
#include <random>

#include "backends/registry.hpp"
#include "trial.hpp"

namespace fmha::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::IsNan;

void run_both(Trial& trial, int threads = 0) {
  trial.run(*cpu_backend(), FMHA_FORWARD, threads);
  trial.run(*cpu_backend(), FMHA_BACKWARD, threads);
}

// The worst case of rounding each term, and then the result. A value with no terms must be 0.
void expect_within_rounding(const char* name, fmha_type type, const Tensor& got,
                            const Exact& want) {
  const double u = type == FMHA_FP16 ? 0x1p-11 : 0x1p-8;
  const double underflow = type == FMHA_FP16 ? 0x1p-25 : 0x1p-134;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double bound = want.mass[i] == 0 ? 0 : 2 * u * want.mass[i] + underflow;
    ASSERT_NEAR(got.get(i), want.value[i], bound) << name << " element " << i;
  }
  EXPECT_TRUE(got.padding_is_untouched()) << name;
}

void expect_matches_brute_force(Trial trial) {
  SCOPED_TRACE(describe(trial.c));
  run_both(trial);
  const Answer want = brute_force(trial);
  expect_within_rounding("o", trial.c.type, trial.o, want.o);
  expect_within_rounding("dq", trial.c.type, trial.dq, want.dq);
  expect_within_rounding("dk", trial.c.type, trial.dk, want.dk);
  expect_within_rounding("dv", trial.c.type, trial.dv, want.dv);
  for (std::size_t i = 0; i < want.lse.size(); ++i) {
    if (std::isinf(want.lse[i])) {
      ASSERT_EQ(trial.lse[i], want.lse[i]) << "lse " << i;
    } else {
      ASSERT_NEAR(trial.lse[i], want.lse[i], 1e-5 * (1 + std::abs(want.lse[i]))) << "lse " << i;
    }
  }
}

void expect_matches_brute_force(const Case& c) { expect_matches_brute_force(Trial(c)); }

Case draw_case(unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const auto length = [&] { return pick({1, 2, 7, 33, 127, 128, 129, 143, 144, 145, 257, 307}); };
  const auto limit = [&] { return pick({-1, -1, 0, 1, 20, 150}); };
  const auto storage = [&] {
    return pick({Storage::kBhsd, Storage::kBshd, Storage::kPaddedColumnMajor});
  };
  Case c;
  c.type = pick({FMHA_FP16, FMHA_BF16});
  c.b = pick({1, 2});
  c.h_k = pick({1, 2});
  c.h = c.h_k * pick({1, 3});
  c.s = length();
  c.s_k = length();
  c.d = pick({8, 16, 24, 40, 64});
  c.d_v = pick({8, 16, 24, 40, 64});
  c.scale = 1 / std::sqrt(static_cast<double>(c.d));
  c.left = limit();
  c.right = limit();
  c.alignment = pick({FMHA_TOP_LEFT, FMHA_BOTTOM_RIGHT});
  c.inputs = storage();
  c.outputs = storage();
  c.seed = seed;
  return c;
}

TEST(CpuBackend, MatchesBruteForceOnSeededShapesMasksAndLayouts) {
  for (unsigned seed = 1; seed <= 100 && !HasFailure(); ++seed) {
    expect_matches_brute_force(draw_case(seed));
  }
}

TEST(CpuBackend, TakesEveryHeadDimThatIsAMultipleOfEight) {
  for (std::int64_t d = 8; d <= 256; d += 8) {
    expect_matches_brute_force({.s = 19, .s_k = 150, .d = d, .d_v = 264 - d, .scale = 0.1});
  }
}

TEST(CpuBackend, GivesZerosWhenEitherLengthIsZero) {
  expect_matches_brute_force({.h = 2, .s = 33, .s_k = 0});
  expect_matches_brute_force({.h = 2, .s = 0, .s_k = 150});
  expect_matches_brute_force({.h = 2, .s = 0, .s_k = 0});
}

TEST(CpuBackend, BottomRightCausalHidesEarlyRowsWhenKeysAreFewer) {
  expect_matches_brute_force({.s = 900, .s_k = 258, .right = 0, .alignment = FMHA_BOTTOM_RIGHT});
}

TEST(CpuBackend, AWindowAsWideAsTheIntegerTypeIsNoLimit) {
  constexpr std::int64_t kWidest = std::numeric_limits<std::int64_t>::max();
  expect_matches_brute_force({.s = 300, .s_k = 100, .left = 5, .right = kWidest});
  expect_matches_brute_force(
      {.s = 300, .s_k = 100, .left = kWidest, .right = 5, .alignment = FMHA_BOTTOM_RIGHT});
}

TEST(CpuBackend, TakesNegativeZeroTinyAndLargeScales) {
  for (const double scale : {-0.3, 0.0, 1e-300, 4.0}) {
    for (const fmha_type type : {FMHA_FP16, FMHA_BF16}) {
      expect_matches_brute_force({.type = type, .s = 150, .s_k = 150, .scale = scale, .right = 0});
    }
  }
}

TEST(CpuBackend, AScaleBeyondFloatPicksTheBestKey) {
  Trial trial({.s = 20, .s_k = 200, .scale = 1e300});
  trial.run(*cpu_backend(), FMHA_FORWARD);
  EXPECT_EQ(trial.o.values(), brute_force(trial).o.value);
}

TEST(CpuBackend, StaysFiniteWhenEveryScoreIsFarFromZero) {
  for (const double key : {-30.0, 30.0}) {
    Trial trial({.type = FMHA_BF16, .s = 70, .s_k = 150});
    for (std::size_t i = 0; i < trial.q.size(); i += trial.c.d) trial.q.set(i, 16);
    for (std::size_t i = 0; i < trial.k.size(); i += trial.c.d) trial.k.set(i, key);
    expect_matches_brute_force(trial);
  }
}

TEST(CpuBackend, ASingleKeyPassesTheGradientToVAlone) {
  Trial trial({.s = 1, .s_k = 1, .scale = 0.25});
  run_both(trial);
  EXPECT_EQ(trial.o.values(), trial.v.values());
  EXPECT_EQ(trial.dv.values(), trial.d_o.values());
  EXPECT_THAT(trial.dq.values(), Each(0.0));
  EXPECT_THAT(trial.dk.values(), Each(0.0));
}

// The second key's weight is 1 - 2^-10, which bf16 rounds to 1. Against values of +1 and -1, exact
// weights would leave 2^-11.
TEST(CpuBackend, RoundsWeightsToTheInputTypeAsAGpuKernelDoes) {
  Trial trial({.type = FMHA_BF16, .s = 1, .s_k = 2, .d = 8, .d_v = 8, .scale = 0x1p-13});
  for (std::size_t i = 0; i < 8; ++i) {
    trial.q.set(i, 1);
    trial.k.set(i, 0);
    trial.k.set(8 + i, -1);
    trial.v.set(i, 1);
    trial.v.set(8 + i, -1);
  }
  trial.run(*cpu_backend(), FMHA_FORWARD);
  EXPECT_NEAR(brute_force(trial).o.value[0], 0x1p-11, 1e-8);
  EXPECT_THAT(trial.o.values(), Each(0.0));
}

TEST(CpuBackend, NeverReadsKeysThatNoRowSees) {
  Trial trial({.s = 40, .s_k = 400, .right = 0});
  const Answer want = brute_force(trial);
  const auto hidden = trial.c.s * trial.c.d;
  for (Tensor* input : {&trial.k, &trial.v}) {
    std::fill(input->codes().begin() + hidden, input->codes().end(), 0x7fff);
  }
  trial.run(*cpu_backend(), FMHA_FORWARD);
  expect_within_rounding("o", trial.c.type, trial.o, want.o);
}

TEST(CpuBackend, LeavesLseAloneUnlessAsked) {
  Trial trial({.s = 20, .s_k = 20});
  trial.write_lse = false;
  trial.run(*cpu_backend(), FMHA_FORWARD);
  EXPECT_THAT(trial.lse, Each(IsNan()));
}

TEST(CpuBackend, GivesTheSameBitsOnAnyNumberOfThreads) {
  const int before = omp_get_max_threads();
  omp_set_num_threads(7);
  Trial one({.h = 2, .s = 1000, .s_k = 1500, .left = 700});
  Trial many = one;
  run_both(one, 1);
  run_both(many, 7);
  omp_set_num_threads(before);
  EXPECT_EQ(one.o.codes(), many.o.codes());
  EXPECT_EQ(one.dq.codes(), many.dq.codes());
  EXPECT_EQ(one.dk.codes(), many.dk.codes());
  EXPECT_EQ(one.dv.codes(), many.dv.codes());
}

class CpuPlan : public testing::Test {
 protected:
  fmha_status prepare(const char* kernel = nullptr) {
    const fmha_options options = {sizeof options, kernel, 0};
    fmha_plan* plan = nullptr;
    const fmha_status status = cpu_backend()->prepare(&problem, &options, &plan, &info, &message);
    if (status == FMHA_OK) cpu_backend()->release(plan);
    return status;
  }

  fmha_problem problem = Trial({}).problem(FMHA_BACKWARD);
  fmha_plan_info info{};
  fmha_message message{};
};

TEST_F(CpuPlan, RefusesOtherHeadDimsByName) {
  problem.d = 264;
  EXPECT_EQ(prepare(), FMHA_UNSUPPORTED);
  EXPECT_THAT(message.text, HasSubstr("-d=264; head dims are multiples of 8 up to 256"));
  problem.d = 64;
  problem.d_v = 12;
  EXPECT_EQ(prepare(), FMHA_UNSUPPORTED);
  EXPECT_THAT(message.text, HasSubstr("-d_v=12"));
}

TEST_F(CpuPlan, RefusesSizesThatContradictOrOverflow) {
  problem.h = 8;
  problem.h_k = 3;
  EXPECT_EQ(prepare(), FMHA_ERROR);
  EXPECT_THAT(message.text, HasSubstr("h_k must divide h"));
  problem.h_k = 8;
  problem.b = problem.s = std::int64_t{1} << 40;
  EXPECT_EQ(prepare(), FMHA_UNSUPPORTED);
}

TEST_F(CpuPlan, RunsTheNamedKernelOrNone) {
  ASSERT_EQ(prepare("cpu_bwd_fp16"), FMHA_OK);
  EXPECT_STREQ(info.kernel, "cpu_bwd_fp16");
  EXPECT_EQ(prepare("cpu_fwd_fp16"), FMHA_UNSUPPORTED);
}

TEST_F(CpuPlan, WorkspaceIsLinearInTheLength) {
  problem.s = problem.s_k = 1 << 20;
  ASSERT_EQ(prepare(), FMHA_OK);
  EXPECT_LE(info.workspace_bytes, sizeof(float) * problem.s * (problem.d + 2));
}

}  // namespace
}  // namespace fmha::test
