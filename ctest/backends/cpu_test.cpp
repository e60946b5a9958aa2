#include <gmock/gmock.h>
#include <omp.h>

#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "backends/cpu/dropout.hpp"
#include "backends/registry.hpp"
#include "exact.hpp"
#include "trial.hpp"

namespace fmha::test {
namespace {

using testing::Each;
using testing::ElementsAre;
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
    if (std::isnan(want.value[i])) {
      ASSERT_TRUE(std::isnan(got.get(i)))
          << name << " element " << i << " is outside the sequences";
      continue;
    }
    const double bound = want.mass[i] == 0 ? 0 : 2 * u * want.mass[i] + underflow;
    ASSERT_NEAR(got.get(i), want.value[i], bound) << name << " element " << i;
  }
  EXPECT_TRUE(got.padding_is_untouched()) << name;
}

void expect_matches_brute_force(Trial trial) {
  SCOPED_TRACE(describe(trial.c));
  run_both(trial);
  const Answer want = exact_answer(trial);
  expect_within_rounding("o", trial.c.type, trial.o, want.o);
  expect_within_rounding("dq", trial.c.type, trial.dq, want.dq);
  expect_within_rounding("dk", trial.c.type, trial.dk, want.dk);
  expect_within_rounding("dv", trial.c.type, trial.dv, want.dv);
  expect_within_rounding("dbias", trial.c.type, trial.dbias, want.dbias);
  const double u = trial.c.type == FMHA_FP16 ? 0x1p-11 : 0x1p-8;
  for (std::size_t head = 0; head < trial.dsinks.size(); ++head) {
    ASSERT_NEAR(trial.dsinks[head], want.dsinks.value[head], 2 * u * want.dsinks.mass[head]);
  }
  for (std::size_t i = 0; i < want.lse.size(); ++i) {
    if (std::isnan(want.lse[i])) {
      ASSERT_TRUE(std::isnan(trial.lse[i])) << "lse " << i;
    } else if (std::isinf(want.lse[i])) {
      ASSERT_EQ(trial.lse[i], want.lse[i]) << "lse " << i;
    } else {
      ASSERT_NEAR(trial.lse[i], want.lse[i], 1e-5 * (1 + std::abs(want.lse[i]))) << "lse " << i;
    }
  }
}

void expect_matches_brute_force(const Case& c) { expect_matches_brute_force(Trial(c)); }

// The second key's weight is 1 - 2^-10, which bf16 rounds to 1. Against values of +1 and -1, exact
// weights would leave 2^-11.
Trial nearly_equal_keys() {
  Trial trial({.type = FMHA_BF16, .s = 1, .s_k = 2, .d = 8, .d_v = 8, .scale = 0x1p-13});
  for (std::size_t i = 0; i < 8; ++i) {
    trial.q.set(i, 1);
    trial.k.set(i, 0);
    trial.k.set(8 + i, -1);
    trial.v.set(i, 1);
    trial.v.set(8 + i, -1);
  }
  return trial;
}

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

// Cuts the case's tensors into sequences with gaps between them: one per entry, or several in one.
void draw_sequences(Case& c, bool packed) {
  std::mt19937 random(c.seed);
  const auto part_of = [&](std::int64_t rows) {
    return random() % 5 == 0 ? 0
                             : std::max(std::int64_t{0}, rows - static_cast<int>(random() % 20));
  };
  if (!packed) {
    for (std::int64_t n = 0; n < c.b; ++n)
      c.sequences.push_back({n, 0, part_of(c.s), 0, part_of(c.s_k)});
    return;
  }
  c.sequences = {{0, 0, part_of(30), 3, part_of(21)},
                 {0, 31, part_of(c.s), 25, part_of(c.s_k)},
                 {0, 31 + c.s, part_of(25), 25 + c.s_k, part_of(40)}};
  c.b = 1;
  c.s += 56;
  c.s_k += 65;
}

TEST(CpuBackend, MatchesBruteForceOnEveryCombinationOfFeatures) {
  for (unsigned seed = 0; seed < 3 * 2 * 4 * 3 * 2 && !HasFailure(); ++seed) {
    Case c = draw_case(1000 + seed);
    unsigned digits = seed;
    const auto next = [&](unsigned choices) {
      return std::exchange(digits, digits / choices) % choices;
    };
    if (const unsigned layout = next(3); layout > 0) draw_sequences(c, layout == 2);
    c.soft_cap = next(2) * 1.5;
    const unsigned bias = next(4);
    c.bias =
        std::array{FMHA_NO_BIAS, FMHA_ALIBI, FMHA_ELEMENTWISE_BIAS, FMHA_ELEMENTWISE_BIAS}[bias];
    c.dbias = bias == 3;
    const unsigned dropout = next(3);
    c.drop_256ths = std::array{0, 51, 200}[dropout];
    c.drop_in_memory = dropout == 2;
    c.shared_bias = next(2) == 1;
    c.splits = std::array{0, 1, 2, 7, 1000}[seed % 5];
    expect_matches_brute_force(c);
  }
}

TEST(CpuBackend, MatchesBruteForceWithSinksAndEveryKindOfMask) {
  for (unsigned seed = 0; seed < 7 * 4 * 3 && !HasFailure(); ++seed) {
    Case c = draw_case(2000 + seed);
    c.d = c.d_v = 8;
    if (seed % 3 > 0) draw_sequences(c, seed % 3 == 2);
    c.pattern = static_cast<fmha_pattern>(seed % 7);
    c.pattern_a = std::array{1, 7, 16, 50, 150}[seed % 5];
    c.pattern_b = 1 + 2 * (seed % 11);
    c.sink_keys = seed % 2 == 0 ? 0 : 1 + seed / 2;
    c.chunk = seed % 4 < 2 ? 0 : 20 + 2 * seed;
    c.sinks = seed / 7 % 3 != 0;
    c.splits = std::array{0, 2, 7}[seed / 4 % 3];
    c.drop_256ths = seed % 13 == 0 ? 51 : 0;
    c.bias = seed % 11 == 0 ? FMHA_ELEMENTWISE_BIAS : FMHA_NO_BIAS;
    c.dbias = c.bias != FMHA_NO_BIAS;
    expect_matches_brute_force(c);
  }
}

// Backward sums such rows again, and must not lose the sink then.
TEST(CpuBackend, ASinkKeepsItsShareOfRowsWhoseLseIsHuge) {
  Trial trial(
      {.s = 5, .s_k = 20, .scale = 0, .bias = FMHA_ELEMENTWISE_BIAS, .dbias = true, .sinks = true});
  for (std::size_t i = 0; i < trial.bias.size(); ++i) trial.bias.set(i, -49152);
  trial.sinks = {-49149};
  expect_matches_brute_force(trial);
}

TEST(CpuBackend, TakesAPrefixOrPromptOfNoKeys) {
  expect_matches_brute_force({.s = 20, .s_k = 20, .pattern = FMHA_PREFIX});
  expect_matches_brute_force({.s = 20, .s_k = 20, .pattern = FMHA_ANSWERS, .pattern_b = 6});
}

TEST(CpuBackend, RefusesAMaskOrSinksThatMakeNoSense) {
  const auto expect_refusal = [](Trial trial, const char* words) {
    EXPECT_THAT([&] { run_both(trial); },
                testing::ThrowsMessage<std::runtime_error>(HasSubstr(words)));
  };
  expect_refusal(Trial({.chunk = -2}), "chunk=-2");
  expect_refusal(Trial({.pattern = FMHA_BLOCK_MASK}), "pattern_sizes[0]=0");
  expect_refusal(Trial({.pattern = FMHA_NEIGHBOURS, .pattern_a = 1, .pattern_b = 2}), "odd");
  Trial trial({.pattern = FMHA_TREE, .sinks = true});
  trial.adjust = [](fmha_problem&, fmha_buffers& buffers) { buffers.mask = nullptr; };
  expect_refusal(trial, "`mask` is null");
  trial.adjust = [](fmha_problem&, fmha_buffers& buffers) { buffers.dsinks = nullptr; };
  expect_refusal(trial, "`dsinks` is null");
}

TEST(CpuBackend, ABiasOfMinusInfinityHidesLeadingTilesAndWholeRows) {
  Trial trial({.s = 20, .s_k = 300, .soft_cap = 2, .bias = FMHA_ELEMENTWISE_BIAS, .dbias = true});
  for (std::size_t i = 0; i < trial.bias.size(); ++i) {
    if (i % 300 < 200 || i / 300 % 3 == 0) trial.bias.set(i, -HUGE_VAL);
  }
  expect_matches_brute_force(trial);
}

TEST(CpuBackend, SplitsThatAreEmptyOrWhollyHiddenAddNothing) {
  Trial whole({.s = 20,
               .s_k = 400,
               .left = 50,
               .right = 0,
               .alignment = FMHA_BOTTOM_RIGHT,
               .bias = FMHA_ELEMENTWISE_BIAS});
  for (std::size_t i = 0; i < whole.bias.size(); ++i) {
    if (i / 400 % 3 == 0) whole.bias.set(i, -HUGE_VAL);
  }
  Trial split = whole;
  split.c.splits = 4;
  whole.run(*cpu_backend(), FMHA_FORWARD);
  split.run(*cpu_backend(), FMHA_FORWARD);
  EXPECT_EQ(split.o.codes(), whole.o.codes());
  EXPECT_EQ(split.lse, whole.lse);
  split.c.splits = std::numeric_limits<int>::max();
  expect_matches_brute_force(split);
}

// Each key is then the largest of its split, and so is not rounded.
TEST(CpuBackend, EachSplitHasItsOwnMaximum) {
  Trial trial = nearly_equal_keys();
  trial.c.splits = 2;
  trial.run(*cpu_backend(), FMHA_FORWARD);
  EXPECT_THAT(trial.o.values(), Each(0x1p-11));
}

TEST(CpuBackend, TakesSoftCapsAndScalesBeyondFloat) {
  for (const double cap : {1e-300, 50.0, 1e300}) {
    for (const double scale : {-0.3, 0.0}) {
      expect_matches_brute_force({.s = 20, .s_k = 150, .scale = scale, .soft_cap = cap});
    }
  }
  expect_matches_brute_force({.s = 20, .s_k = 150, .scale = 1e300, .soft_cap = 3});
}

// The known answers that Philox's authors publish with Random123.
TEST(CpuBackend, ItsGeneratorIsPhilox) {
  EXPECT_THAT(cpu::philox({0, 0, 0, 0}, 0),
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(cpu::philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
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
  EXPECT_EQ(trial.o.values(), exact_answer(trial).o.value);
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

TEST(CpuBackend, RoundsWeightsToTheInputTypeAsAGpuKernelDoes) {
  Trial trial = nearly_equal_keys();
  trial.run(*cpu_backend(), FMHA_FORWARD);
  EXPECT_NEAR(exact_answer(trial).o.value[0], 0x1p-11, 1e-8);
  EXPECT_THAT(trial.o.values(), Each(0.0));
}

TEST(CpuBackend, NeverReadsKeysThatNoRowSees) {
  Trial trial({.s = 40, .s_k = 400, .right = 0});
  const Answer want = exact_answer(trial);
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
  Trial one({.h = 2,
             .s = 1000,
             .s_k = 1500,
             .left = 700,
             .sequences = {{0, 0, 700, 0, 1000}, {0, 701, 299, 1003, 497}},
             .drop_256ths = 26});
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
  problem.d = 584;
  EXPECT_EQ(prepare(), FMHA_UNSUPPORTED);
  EXPECT_THAT(message.text, HasSubstr("-d=584; head dims are multiples of 8 up to 576"));
  problem.d = 64;
  problem.d_v = 520;
  EXPECT_EQ(prepare(), FMHA_UNSUPPORTED);
  EXPECT_THAT(message.text, HasSubstr("-d_v=520; head dims are multiples of 8 up to 512"));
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

TEST_F(CpuPlan, RefusesSequencesThatLeaveTheTensorsOrOverlap) {
  problem.s = problem.s_k = 10;
  std::array<fmha_sequence, 2> sequences = {{{0, 0, 5, 0, 5}, {0, 5, 5, 5, 6}}};
  problem.sequences = sequences.data();
  problem.sequence_count = 2;
  EXPECT_EQ(prepare(), FMHA_ERROR);
  EXPECT_THAT(message.text, HasSubstr("6 keys from row 5"));
  sequences[1] = {0, 4, 5, 5, 5};
  EXPECT_EQ(prepare(), FMHA_ERROR);
  EXPECT_THAT(message.text, HasSubstr("share queries from row 4"));
}

TEST_F(CpuPlan, RefusesABiasThatIsAbsentOrTooNarrow) {
  problem.write_dbias = 1;
  EXPECT_EQ(prepare(), FMHA_ERROR);
  EXPECT_THAT(message.text, HasSubstr("needs an elementwise bias"));
  problem.bias_kind = FMHA_ELEMENTWISE_BIAS;
  problem.s_k = 2;
  EXPECT_EQ(prepare(), FMHA_ERROR);
  EXPECT_THAT(message.text, HasSubstr("bias_columns=1"));
}

TEST_F(CpuPlan, RunsTheNamedKernelOrNone) {
  ASSERT_EQ(prepare("cpu_bwd_fp16"), FMHA_OK);
  EXPECT_STREQ(info.kernel, "cpu_bwd_fp16");
  EXPECT_EQ(prepare("cpu_fwd_fp16"), FMHA_UNSUPPORTED);
}

TEST_F(CpuPlan, WorkspaceIsLinearInTheLength) {
  problem.s = problem.s_k = 1 << 20;
  problem.deterministic = 1;
  ASSERT_EQ(prepare(), FMHA_OK);
  EXPECT_LE(info.workspace_bytes, sizeof(float) * problem.s * (problem.d + 4));
}

}  // namespace
}  // namespace fmha::test
