// The figures that end a sweep and those of -columns, on times that the tests choose.
#include <gmock/gmock.h>

#include <cmath>

#include "program.hpp"
#include "results/summary.hpp"
#include "results/table.hpp"

namespace fmha::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

Result timed(std::int64_t b, std::int64_t s, std::int64_t s_k, double ms) {
  Result result;
  result.problem.b = b;
  result.problem.s = s;
  result.problem.s_k = s_k;
  result.backend = "native";
  result.status = Status::kPass;
  result.timing.emplace().median = ms;
  return result;
}

std::string ending(const std::vector<Result>& results) {
  Summary summary("native");
  for (const Result& result : results) summary.add({result});
  return summary.text();
}

// With h = 8 and d = 128, 1000 queries and keys are 4.096 GFLOP for each batch entry.
TEST(SweepEnd, MeanAndPeakLeaveOutWrongAnswers) {
  Result wrong = timed(4, 1000, 1000, 0.001);
  wrong.status = Status::kFail;
  EXPECT_EQ(ending({timed(1, 1000, 1000, 0.04096), timed(3, 1000, 1000, 0.04096), wrong}),
            "fwd: native, mean 200.0 and peak 300.0 TFLOP/s over 2 cases\n2 pass, 1 fail\n");
  EXPECT_EQ(ending({timed(1, 1000, 1000, 1)}), "1 pass\n");
}

TEST(SweepEnd, EachStepHasItsGrowthAndTheExponentIsTheLeastSquaresSlope) {
  // log2 of the times is 0, 0, 1, 3, whose slope is (0.5 + 4.5) / 5.
  EXPECT_THAT(ending({timed(1, 512, 512, 8), timed(1, 64, 64, 1), timed(1, 128, 128, 1),
                      timed(1, 256, 256, 2)}),
              ContainsRegex("fwd +native +s 64 to 512 +1.00 2.00 4.00 +1.00\n"));
  EXPECT_THAT(ending({timed(1, 100, 100, 1), timed(1, 300, 300, 9)}),
              ContainsRegex("s 100 to 300 +4.00 +2.00\n"));
}

TEST(SweepEnd, OnlyCasesThatDifferInOneLengthAreASeries) {
  const std::string grid = ending(
      {timed(1, 64, 64, 1), timed(1, 128, 128, 4), timed(2, 64, 64, 2), timed(2, 128, 128, 16)});
  EXPECT_THAT(grid, ContainsRegex("4.00 +2.00  -b=1\n.* 8.00 +3.00  -b=2\n\n"));
  EXPECT_THAT(grid, Not(HasSubstr("tokens")));

  EXPECT_THAT(ending({timed(2, 64, 64, 1), timed(1, 128, 128, 2)}),
              ContainsRegex("s 64 to 128 +2.00 +1.00  -tokens=128\n"));
  EXPECT_THAT(ending({timed(1, 1, 64, 1), timed(1, 1, 128, 2)}), HasSubstr("s_k 64 to 128"));
  EXPECT_THAT(ending({timed(1, 64, 128, 1), timed(1, 128, 128, 2)}), HasSubstr(" s 64 to 128"));

  Result causal = timed(1, 128, 128, 2);
  causal.problem.mask.right = 0;
  EXPECT_THAT(ending({timed(1, 64, 64, 1), causal, timed(1, 0, 0, 1)}), Not(HasSubstr("exponent")));
}

TEST(SweepEnd, LengthsThatLieCloseHaveNoGrowth) {
  EXPECT_THAT(ending({timed(1, 1, 4095, 1.1), timed(1, 1, 4096, 1)}), Not(HasSubstr("exponent")));
  EXPECT_THAT(ending({timed(1, 1, 4000, 1), timed(1, 1, 5000, 1.25)}),
              ContainsRegex("s_k 4000 to 5000 +2.00 +1.00\n"));
}

TEST(SweepEnd, AHugeSweepEndsInAFewLines) {
  std::vector<Result> results;
  for (int b = 1; b <= 100; ++b) {
    for (int s = 1; s <= 20; ++s) results.push_back(timed(b, s, s, b * std::pow(s, 1.5)));
  }
  const std::string text = ending(results);
  EXPECT_THAT(text, ContainsRegex("s 1 to 20 +2.83 by the fit +1.50  -b=32\nand 68 more, with "
                                  "exponents from 1.50 to 1.50\n"));
  EXPECT_LE(widest_line(text), 100);
}

TEST(Columns, ShowWallRateAndATensorsRangeEvenWhereThereIsNoRoom) {
  RunRecord run;
  run.backends = {{"native", ""}};
  Result result = timed(1, 1000, 1000, 0.01024);
  result.timing->wall = 0.02048;
  result.checks = {{.name = "dk", .min = -7, .max = 7},
                   {.name = "dq", .min = -1.5, .max = 2, .finite = false}};
  const Table table(run, {result.problem}, {.columns = {"wall", "dq", "dk", "dv"}});
  EXPECT_THAT(table.head(), ContainsRegex("ms +TFLOP/s +wall ms +wall TFLOP/s +dq min +dq max"));
  EXPECT_THAT(table.rows({result}),
              ContainsRegex("0.01024 +400.0 +0.02048 +200.0 +-1.500 +2.000 +NO +-7.000 +7.000 +yes "
                            "+- +- +- +pass\n"));
}

}  // namespace
}  // namespace fmha::test
