// The check itself: Eigen's GPU twin, and an independent backend under the same rule.
#include <cmath>

#include "backends/registry.hpp"
#include "run/oracle.hpp"
#include "support.hpp"

namespace fmha::testing {
namespace {

void expect_same(Role role, const reference::Expected& twin, const reference::Expected& eigen) {
  const std::int64_t count = eigen.batch * eigen.heads * eigen.rows * eigen.columns;
  ASSERT_EQ(twin.batch * twin.heads * twin.rows * twin.columns, count);
  for (std::int64_t i = 0; i < count; ++i) {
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
  for (const Role role : {Role::kO, Role::kLse, Role::kDq, Role::kDk, Role::kDv}) {
    expect_same(role, twin.expected(role), eigen.expected(role));
  }
}

TEST(Twin, SmallCaseAgreesWithEigen) {
  expect_twin_agrees({.h = 2, .h_k = 1, .s = 67, .s_k = 45, .d = 40, .d_v = 72, .mask = kCausal});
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
                          .mask = kCausal};
    const Result result = check.run(problem);
    EXPECT_EQ(result.status, Status::kPass) << flags_of(problem, {}) << ": " << result.message;
    EXPECT_EQ(result.reference, "gpu");
  }
  EXPECT_EQ(check.run({.s = 128, .s_k = 128, .mask = {}}).reference, "eigen");
}

TEST(Cudnn, PassesTheSameCheck) {
  const Availability state = probe(*cudnn_backend());
  if (!state.available) GTEST_SKIP() << state.note;
  Checker check(cudnn_backend());
  const Problem problems[] = {
      {.h = 4, .h_k = 4, .s = 1024, .s_k = 1024, .mask = kNoMask, .lse = true},
      {.h = 6,
       .h_k = 2,
       .s = 509,
       .s_k = 509,
       .d = 64,
       .d_v = 64,
       .prec = Precision::kBf16,
       .iperm = Layout::kBshd,
       .operm = Layout::kBshd,
       .mask = kCausal}};
  for (Problem problem : problems) {
    for (const Direction direction : kDirections) {
      problem.direction = direction;
      check.expect_pass(problem);
    }
  }
}

}  // namespace
}  // namespace fmha::testing
