// False alarms and power, on simulated machines whose true times are known.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "../gpu/slowed.hpp"
#include "compare/comparison.hpp"
#include "compare/student.hpp"
#include "measure/statistics.hpp"

namespace fmha::gate {
namespace {

// Standard deviations of a time's logarithm.
struct Noise {
  double run, process, launch;
  double throttling = 0;  // the chance that a round of launches is up to 14% slower
};

constexpr Noise kQuiet = {0.002, 0.003, 0.004};
constexpr Noise kDrifting = {0.015, 0.003, 0.004};  // which no run's samples betray
constexpr Noise kRestless = {0.002, 0.015, 0.004};  // likewise
constexpr Noise kPowerLimited = {0.002, 0.003, 0.002, 0.35};

using Slowdown = double (*)(int row);
double unchanged(int /*row*/) { return 1; }
double all_slower(int /*row*/) { return 1.05; }

class Machine {
 public:
  explicit Machine(Noise noise, int rows = 36) : noise_(noise), rows_(rows) {}

  Runs runs(int count, Slowdown slowdown) {
    Runs runs(count);
    for (SavedRun& run : runs) {
      const double shift = draw(noise_.run);
      for (int row = 0; row < rows_; ++row) run.results.push_back(time(row, shift, slowdown));
    }
    return runs;
  }

  Retimer retimer(Slowdown slowdown) {
    return [this, slowdown](const std::vector<Entry>& suspects) {
      const double shift = draw(noise_.run);
      std::vector<Retimed> answers;
      answers.reserve(suspects.size());
      for (const Entry& one : suspects) {
        answers.push_back({time(std::stoi(one.result->id), shift, slowdown)});
      }
      return answers;
    };
  }

  Comparison trial(int base_runs, Slowdown slowdown, double threshold, bool rerun = true) {
    const Runs base = runs(base_runs, unchanged);
    return compare(base, runs(1, slowdown), {threshold}, rerun ? retimer(slowdown) : Retimer());
  }

  int alarms(int trials, int base_runs, double threshold, bool rerun = true) {
    int count = 0;
    while (trials-- > 0) count += trial(base_runs, unchanged, threshold, rerun).passes() ? 0 : 1;
    return count;
  }

 private:
  // std::normal_distribution differs between standard libraries.
  double uniform() { return (static_cast<double>(dice_()) + 0.5) / 0x1p32; }
  double draw(double deviation) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return deviation * radius * std::cos(2 * std::numbers::pi * uniform());
  }

  SavedResult time(int row, double shift, Slowdown slowdown) {
    const double ms = (0.2 + row) * slowdown(row) * std::exp(shift + draw(noise_.process));
    std::vector<double> samples;
    for (int round = 0; round < 5; ++round) {
      const double held_back = uniform() < noise_.throttling ? 0.14 * uniform() : 0;
      for (int i = 0; i < 4; ++i) samples.push_back(ms * std::exp(held_back + draw(noise_.launch)));
    }
    SavedResult result;
    if (noise_.throttling > 0) result.telemetry.throttle_reasons = {{"power_cap"}};
    result.id = std::to_string(row);
    result.status = Status::kPass;
    result.timing = summarise(samples);
    return result;
  }

  Noise noise_;
  int rows_;
  std::mt19937 dice_{11939};
};

std::vector<int> slower_rows(const Comparison& comparison) {
  std::vector<int> rows;
  for (const Row& row : comparison.rows) {
    if (row.verdict == Verdict::kSlower) rows.push_back(std::stoi(row.key.id));
  }
  std::ranges::sort(rows);
  return rows;
}

TEST(Student, AgreesWithClosedFormsAndTables) {
  EXPECT_NEAR(student_tail(3, 1), 0.5 - std::atan(3) / std::numbers::pi, 1e-12);
  EXPECT_NEAR(student_tail(40, 2), 0.5 - 20 / std::sqrt(1602), 1e-12);
  EXPECT_NEAR(student_bound(0.025, 10), 2.228, 1e-3);
  EXPECT_NEAR(student_bound(0.0005, 30), 3.646, 1e-3);
}

TEST(FalseAlarms, AreRareWithNoThresholdAtAll) {
  EXPECT_LE(Machine(kQuiet).alarms(100, 1, 0), 3);
  EXPECT_LE(Machine(kQuiet).alarms(50, 5, 0), 2);
}

TEST(FalseAlarms, AreAbsentAtOneAndAHalfPerCent) {
  EXPECT_EQ(Machine(kQuiet).alarms(100, 1, 1.5), 0);
}

TEST(FalseAlarms, DoNotGrowWithTheNumberOfCases) {
  Machine machine(kQuiet, 2000);
  // With no threshold and no rerun half the cases are undecided, and none may be called slower.
  for (int trial = 0; trial < 3; ++trial)
    EXPECT_FALSE(machine.trial(1, unchanged, 0, false).regresses());
  EXPECT_EQ(machine.alarms(1, 1, 3, false), 0);
  EXPECT_EQ(machine.alarms(1, 1, 0), 0);
}

TEST(FalseAlarms, StayRareWhereProcessesDifferFarMoreThanLaunches) {
  EXPECT_LE(Machine(kRestless).alarms(50, 1, 3), 2);
  EXPECT_LE(Machine(kRestless).alarms(50, 5, 1.5), 2);
}

TEST(FalseAlarms, StayRareWhereWholeRunsDrift) {
  EXPECT_LE(Machine(kDrifting).alarms(50, 5, 1.5), 2);
}

TEST(Power, FivePerCentInEveryCaseIsFoundInEveryCase) {
  Machine machine(kQuiet);
  for (int trial = 0; trial < 30; ++trial) {
    const Comparison comparison = machine.trial(1, all_slower, trial % 2 == 0 ? 3 : 1.5);
    EXPECT_EQ(slower_rows(comparison).size(), 36);
    EXPECT_NEAR(comparison.mean->value, 1.05, 0.012);
    EXPECT_GT(comparison.mean->low, 1.02);
  }
}

TEST(Power, ThrottledRoundsNeitherHideNorFakeASlowdown) {
  Machine machine(kPowerLimited);
  std::size_t found = 0;
  for (int trial = 0; trial < 20; ++trial)
    found += slower_rows(machine.trial(1, all_slower, 3)).size();
  EXPECT_GE(found, 20 * 36 * 98 / 100);
  EXPECT_LE(machine.alarms(50, 1, 1.5), 1);
}

TEST(Power, OneSlowCaseIsFoundAlone) {
  Machine machine(kQuiet);
  const Slowdown one = [](int row) { return row == 7 ? 1.05 : 1; };
  for (int trial = 0; trial < 30; ++trial) {
    EXPECT_EQ(slower_rows(machine.trial(1, one, 3)), std::vector{7});
  }
}

TEST(Power, ChangesOfOtherCasesDoNotPassForNoise) {
  Machine machine(kQuiet);
  const Slowdown half = [](int row) { return row % 2 == 0 ? 1.05 : 1; };
  for (int trial = 0; trial < 10; ++trial) {
    EXPECT_EQ(slower_rows(machine.trial(1, half, 3, false)).size(), 18);
  }
  const Slowdown rewrite = [](int row) { return row == 7 ? 1.05 : 1 - 0.01 * row; };
  for (int trial = 0; trial < 10; ++trial) {
    EXPECT_EQ(slower_rows(machine.trial(5, rewrite, 3)), std::vector{7});
  }
}

TEST(Power, OneDisturbedRunOfTheBaselineHidesNothing) {
  Machine machine(kQuiet);
  Runs base = machine.runs(4, unchanged);
  base.push_back(machine.runs(1, [](int) { return 1.5; }).front());
  EXPECT_EQ(slower_rows(compare(base, machine.runs(1, all_slower), {})).size(), 36);
}

TEST(Reruns, ClearCasesThatWereDisturbedAndTakeNoOthers) {
  Machine machine(kQuiet);
  const Runs base = machine.runs(1, unchanged);
  const Runs fresh = machine.runs(1, [](int row) { return row < 5 ? 1.3 : 1; });
  EXPECT_FALSE(compare(base, fresh, {}).passes());
  const Comparison comparison = compare(base, fresh, {}, machine.retimer(unchanged));
  EXPECT_TRUE(comparison.passes());
  for (const Row& row : comparison.rows) EXPECT_EQ(row.reruns > 0, std::stoi(row.key.id) < 5);
}

TEST(Reruns, FindASlowdownUnderADisturbance) {
  Machine machine(kQuiet);
  const Runs base = machine.runs(1, unchanged);
  const Runs fresh = machine.runs(1, [](int row) { return row == 7 ? 1.5 : 1; });
  const Retimer retimer = machine.retimer([](int row) { return row == 7 ? 1.06 : 1; });
  EXPECT_EQ(slower_rows(compare(base, fresh, {}, retimer)), std::vector{7});
}

TEST(Reruns, NeverClearACaseWhoseNoiseCouldHideALargeSlowdown) {
  Machine machine({0.002, 0.003, 1}, 1);
  const Slowdown fourfold = [](int /*row*/) { return 4.0; };
  for (int trial = 0; trial < 50; ++trial) {
    EXPECT_FALSE(machine.trial(1, fourfold, 3, trial % 2 == 0).passes());
  }
}

TEST(Intervals, HoldEveryTrueRatioAtOnce) {
  Machine machine(kQuiet);
  const Slowdown faster = [](int /*row*/) { return 0.9; };
  const auto holds = [](const Row& row) { return row.ratio->low < 0.9 && row.ratio->high > 0.9; };
  int misses = 0;
  for (int trial = 0; trial < 60; ++trial) {
    misses += std::ranges::all_of(machine.trial(3, faster, 3, false).rows, holds) ? 0 : 1;
  }
  EXPECT_LE(misses, 2);
}

}  // namespace
}  // namespace fmha::gate

int main(int argc, char** argv) {
  if (const auto slowed = fmha::testing::slowed_backends()) {
    return fmha::cli::run_main({argv, argv + argc}, *slowed);
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
