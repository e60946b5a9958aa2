#include "dispatch/choice.hpp"

#include <gmock/gmock.h>

#include <deque>
#include <string>
#include <vector>

namespace fmha::kernels {
namespace {

using ::testing::HasSubstr;

double by_speed(const Instance& instance, const fmha_problem& /*problem*/, const Gpu& /*gpu*/) {
  return 1 / instance.speed;
}

constexpr Family kFirst = {"", FMHA_FORWARD, 0, by_speed, nullptr};
constexpr Family kSecond = {"", FMHA_FORWARD, 1, by_speed, nullptr};

constexpr Instance made_up(const char* name, const char* architectures, const Family& family,
                           int head_dim, double speed, uint32_t features = 0) {
  return {{name, architectures, "", FMHA_FP16, head_dim, head_dim, 64, 64, speed},
          &family,
          features,
          {}};
}

class Choice : public ::testing::Test {
 protected:
  Choice() {
    problem.b = problem.h = problem.h_k = 1;
    problem.s = problem.s_k = 100;
    problem.d = problem.d_v = 64;
    problem.scale = 1;
    problem.q = problem.k = problem.v = problem.o = {0, 0, 256, 1};
  }

  // The instance's name, or the reason that there is none.
  std::string outcome(const char* architecture, const char* name = nullptr) const {
    static constexpr Instance kSpecial = made_up("special", "sm_90a", kFirst, 128, 1);
    static constexpr Instance kGeneral =
        made_up("general", "sm_80 sm_90a", kSecond, 64, 1, FMHA_FEATURE_DROPOUT);
    static constexpr Instance kPlain = made_up("plain", "sm_80 sm_90a", kSecond, 64, 2);
    static constexpr Instance kWide = made_up("wide", "sm_80 sm_90a gfx90a", kSecond, 256, 9);
    const Instance* const all[] = {&kWide, &kGeneral, &kPlain, &kSpecial};
    try {
      return choose(all, problem, name, {nullptr, architecture, 100}).name;
    } catch (const Unsupported& reason) {
      return reason.what();
    }
  }

  fmha_problem problem{};
};

TEST_F(Choice, PrefersTheTierThenTheHeadDimThenTheSpeed) {
  EXPECT_EQ(outcome("sm_90"), "special");
  EXPECT_EQ(outcome("sm_80"), "plain");
  problem.d_v = 136;
  EXPECT_EQ(outcome("sm_90"), "wide");
}

// No card has run them. The emulators' instances have the real families and features.
TEST_F(Choice, TakesABlackwellKernelOnlyByItsName) {
  std::deque<Instance> built;
  std::vector<const Instance*> all;
  for (const Instances space : {emu100_instances(), emu32_instances()}) {
    for (const Instance* one : space) {
      all.push_back(&built.emplace_back(*one));
      built.back().architectures = "sm_100a";
    }
  }
  if (emu100_instances().empty() || emu32_instances().empty())
    GTEST_SKIP() << "FMHA_EMULATE leaves a family out";

  problem.d_o = problem.dq = problem.dk = problem.dv = problem.q;
  const Gpu b200{nullptr, "sm_100", 148};
  for (const Instance* own : emu100_instances()) {
    problem.direction = own->family->direction;
    problem.input_type = problem.output_type = own->type;
    problem.s = problem.s_k = 8192;
    problem.d = own->head_dim;
    problem.d_v = own->value_dim;
    EXPECT_THAT(choose(all, problem, nullptr, b200).name, ::testing::StartsWith("portable_"));
    EXPECT_STREQ(choose(all, problem, own->name, b200).name, own->name);
  }
}

bool always(const fmha_problem& /*problem*/) { return true; }

TEST_F(Choice, TheCostDecidesBetweenFamiliesThatExcelUnlessTheBatchMustNot) {
  static constexpr Family kEarly = {"", FMHA_FORWARD, 1, by_speed, nullptr, nullptr, always};
  static constexpr Family kLate = {"", FMHA_FORWARD, 2, by_speed, nullptr, nullptr, always};
  constexpr uint32_t kFeature = FMHA_FEATURE_BATCH_INVARIANT;
  static constexpr Instance kOther = made_up("other", "sm_80", kFirst, 64, 9, kFeature);
  static constexpr Instance kSlow = made_up("slow", "sm_80", kEarly, 64, 1, kFeature);
  static constexpr Instance kQuick = made_up("quick", "sm_80", kLate, 128, 2, kFeature);
  static constexpr Instance kWide = made_up("wide", "sm_80", kLate, 256, 3, kFeature);
  const Instance* const all[] = {&kOther, &kSlow, &kQuick, &kWide};
  EXPECT_STREQ(choose(all, problem, nullptr, {nullptr, "sm_80", 100}).name, "quick");
  problem.batch_invariant = 1;
  EXPECT_STREQ(choose(all, problem, nullptr, {nullptr, "sm_80", 100}).name, "slow");
}

TEST_F(Choice, AFamilyThatContendsCompetesByCostWithOneThatExcelsOrIsNarrower) {
  static constexpr Family kExcels = {"", FMHA_FORWARD, 1, by_speed, nullptr, nullptr, always};
  static constexpr Family kContends = {.design = "",
                                       .direction = FMHA_FORWARD,
                                       .tier = 0,
                                       .cost = by_speed,
                                       .plan = nullptr,
                                       .contends = always};
  static constexpr Instance kNarrow = made_up("narrow", "sm_80", kFirst, 64, 2);
  static constexpr Instance kFew = made_up("few", "sm_80", kExcels, 64, 2);
  static constexpr Instance kSlow = made_up("slow", "sm_80", kContends, 128, 1);
  static constexpr Instance kQuick = made_up("quick", "sm_80", kContends, 128, 3);
  const auto chosen = [&](const Instance& first, const Instance& second) {
    const Instance* const both[] = {&first, &second};
    return std::string(choose(both, problem, nullptr, {nullptr, "sm_80", 100}).name);
  };
  EXPECT_EQ(chosen(kNarrow, kSlow), "narrow");
  EXPECT_EQ(chosen(kNarrow, kQuick), "quick");
  EXPECT_EQ(chosen(kFew, kSlow), "few");
  EXPECT_EQ(chosen(kFew, kQuick), "quick");
}

TEST_F(Choice, FallsBackForAFeatureAndNamesOneThatNothingTakes) {
  problem.drop_256ths = 26;
  EXPECT_EQ(outcome("sm_90"), "general");
  EXPECT_THAT(outcome("sm_90", "special"), HasSubstr("-p_drop"));
  problem.soft_cap = 30;
  EXPECT_THAT(outcome("sm_90"), HasSubstr("-logits_soft_cap"));
}

TEST_F(Choice, CodeRunsOnLaterMinorVersionsOnly) {
  EXPECT_EQ(outcome("sm_86"), "plain");
  EXPECT_THAT(outcome("sm_75"), HasSubstr("no kernels for sm_75"));
  EXPECT_THAT(outcome("sm_120"), HasSubstr("-DCMAKE_CUDA_ARCHITECTURES=120"));
  EXPECT_EQ(outcome("gfx90a"), "wide");
  EXPECT_THAT(outcome("gfx90c"), HasSubstr("no kernels for gfx90c"));
}

TEST_F(Choice, RefusesWhatIsPastTheLimits) {
  problem.d = 264;
  EXPECT_THAT(outcome("sm_90"), HasSubstr("multiples of 8 up to 256"));
  problem.d = 64;
  problem.k.row = 68;
  EXPECT_THAT(outcome("sm_90"), HasSubstr("k needs contiguous rows"));
  problem.s = 1'000'000'001;
  EXPECT_THAT(outcome("sm_90"), HasSubstr("at most 1000000000"));
}

}  // namespace
}  // namespace fmha::kernels
