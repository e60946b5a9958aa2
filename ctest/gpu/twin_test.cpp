// The check itself: Eigen's GPU twin.
#include <cmath>

#include "run/oracle.hpp"
#include "support.hpp"
#include "variations.hpp"

namespace fmha::testing {
namespace {

void expect_same(Role role, const reference::Expected& twin, const reference::Expected& eigen) {
  const std::int64_t count = eigen.batch * eigen.heads * eigen.rows * eigen.columns;
  ASSERT_EQ(twin.batch * twin.heads * twin.rows * twin.columns, count);
  for (std::int64_t i = 0; i < count; ++i) {
    ASSERT_EQ(std::isinf(twin.sigma[i]), std::isinf(eigen.sigma[i])) << name_of(role) << " " << i;
    if (std::isinf(eigen.sigma[i])) continue;
    if (twin.value[i] != eigen.value[i]) {
      ASSERT_NEAR(twin.value[i], eigen.value[i], 1e-3 * eigen.sigma[i])
          << name_of(role) << " " << i;
    }
    ASSERT_NEAR(twin.sigma[i] / eigen.sigma[i], 1, 0.02)
        << "sigma of " << name_of(role) << " " << i;
  }
}

void expect_twin_agrees(Problem problem) {
  problem.direction = Direction::kBackward;
  const CaseScope scope(flags_of(problem, {}) + " -v=2");
  const Operands operands(problem);
  Oracle twin(Verify::kGpu), eigen(Verify::kEigen);
  twin.solve(operands);
  eigen.solve(operands);
  std::vector<Role> roles = outputs_of(problem);
  for (const Role role : {Role::kO, Role::kLse}) roles.push_back(role);
  for (const Role role : roles) expect_same(role, twin.expected(role), eigen.expected(role));
}

Problem plain(std::int64_t s, std::int64_t s_k, Mask mask) {
  return {.direction = Direction::kBackward,
          .h = 6,
          .h_k = 2,
          .s = s,
          .s_k = s_k,
          .d = 40,
          .d_v = 72,
          .mask = mask};
}

TEST(Twin, SmallCaseAgreesWithEigen) {
  expect_twin_agrees(plain(67, 45, kCausal));
  expect_twin_agrees(mixed(plain(67, 45, kCausal), kAllFeatures, 0));
}

TEST(Twin, AgreesWithEigenOnEachFeature) {
  for (const Variation& variation : variations()) {
    for (const Mask& mask : {kNoMask, Mask{Alignment::kBottomRight, 70, 9}}) {
      expect_twin_agrees(variation.applied_to(plain(139, 211, mask)));
    }
  }
}

TEST(Twin, AgreesWithEigenOnMixedFeatures) {
  const Mask masks[] = {kNoMask, kCausal, kCausalBottomRight};
  for (std::uint64_t seed = 0; seed < 18; ++seed) {
    Problem problem = plain(277, 150, masks[seed % 3]);
    problem.prec = seed % 2 == 0 ? Precision::kFp16 : Precision::kBf16;
    expect_twin_agrees(mixed(problem, kAllFeatures, seed));
  }
}

TEST(Twin, AgreesWithEigenOnEightBitInputs) {
  std::uint64_t seed = 0;
  for (const Precision precision : {Precision::kFp8, Precision::kBf8, Precision::kFp8Bf16}) {
    Problem problem = plain(277, 150, kCausal);
    problem.prec = precision;
    expect_twin_agrees(problem);
    expect_twin_agrees(mixed(problem, kAllFeatures, ++seed));
    problem.init = Init::kUniform;
    problem.mask = kNoMask;
    expect_twin_agrees(problem);
  }
}

TEST(Twin, AgreesWithEigenOnSinksAndMasksThatAreNoBand) {
  constexpr Alignment kEnd = Alignment::kBottomRight;
  constexpr Precision kTypes[] = {Precision::kFp16, Precision::kBf16, Precision::kFp8Bf16};
  for (const Mask& mask :
       {Mask{kEnd, 70, 0, 5}, Mask{kEnd, -1, -1, 0, Pattern::kPrefix, 250},
        Mask{kEnd, -1, 0, 0, Pattern::kAnswers, 100, 70},
        Mask{kEnd, -1, -1, 0, Pattern::kNear, 20, 5}, Mask{kEnd, -1, 0, 0, Pattern::kTree, 2},
        Mask{kEnd, -1, -1, 0, Pattern::kBlocks, 64, 0, 0.3}}) {
    for (const int turn : {0, 1, 2}) {
      Problem problem = plain(277, 400, mask);
      problem.prec = kTypes[turn];
      problem.init_sink = problem.sink_grad = turn != 1;
      problem.chunk = turn == 1 ? 150 : 0;
      expect_twin_agrees(problem);
    }
  }
}

TEST(Twin, AgreesWithEigenOnListsAndOnVInK) {
  constexpr Precision kTypes[] = {Precision::kFp16, Precision::kBf16, Precision::kFp8Bf16};
  for (const int turn : {0, 1, 2, 3, 4, 5}) {
    Problem problem = plain(77, 400, {Alignment::kBottomRight, -1, 0});
    problem.d = turn < 3 ? 80 : 576;
    problem.d_v = turn < 3 ? 72 : 512;
    problem.prec = kTypes[turn % 3];
    problem.topk = turn % 2 == 0 ? 70 : 0;
    problem.v_in_k = turn != 0;
    problem.init_sink = problem.sink_grad = turn == 4;
    expect_twin_agrees(problem);
  }
}

// dQ's sigma is then mostly what underflow takes from dS.
TEST(Twin, AgreesWithEigenBehindAHeavyKey) {
  Problem problem = plain(70, 4096, kNoMask);
  problem.init = Init::kHeavy;
  problem.p_drop = 0.5;
  expect_twin_agrees(problem);
}

TEST(Twin, AgreesWithEigenOnEveryElement) {
  int turn = 0;
  for (const Mask& mask :
       {kNoMask, kCausal, kCausalBottomRight, Mask{Alignment::kBottomRight, 70, 9}}) {
    for (const auto& [s, s_k] : {std::pair(331, 517), std::pair(517, 193), std::pair(3, 0)}) {
      expect_twin_agrees({.h = 6,
                          .h_k = turn % 2 == 0 ? 2 : 6,
                          .s = s,
                          .s_k = s_k,
                          .d = turn % 4 == 3 ? 256 : 128,
                          .d_v = turn % 2 == 0 ? 128 : 72,
                          .prec = turn / 2 % 2 == 0 ? Precision::kFp16 : Precision::kBf16,
                          .iperm = static_cast<Layout>(turn % 2),
                          .scale = turn % 5 == 4 ? -0.2 : 0,
                          .mask = mask});
      ++turn;
    }
  }
}

using AutomaticCheck = NativeTest;

TEST_F(AutomaticCheck, TurnsToTheTwinPastOneTeraflop) {
  Checker check(fmha_native_backend());
  for (const Direction direction : kDirections) {
    // 1.1 TFLOP forward
    const Problem problem{.direction = direction,
                          .b = 1,
                          .h = 4,
                          .h_k = 2,
                          .s = 32768,
                          .s_k = 32768,
                          .prec = Precision::kBf16,
                          .mask = kCausal,
                          .logits_soft_cap = 30,
                          .bias = Bias::kAlibi,
                          .p_drop = 0.1};
    const Result result = check.run(problem);
    EXPECT_EQ(result.status, Status::kPass) << flags_of(problem, {}) << ": " << result.message;
    EXPECT_EQ(result.reference, "gpu");
  }
  EXPECT_EQ(check.run({.s = 128, .s_k = 128, .mask = {}}).reference, "eigen");
}

}  // namespace
}  // namespace fmha::testing
