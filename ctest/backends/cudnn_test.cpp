// What the cudnn backend decides before it calls cuDNN. Its kernels are tested in ctest/gpu.
#include <gmock/gmock.h>

#include <vector>

#include "backends/boundary.hpp"
#include "backends/cudnn/support.hpp"
#include "trial.hpp"

namespace fmha::test {
namespace {

using cudnn::check_support;
using cudnn::diagonal_band;
using cudnn::DiagonalBand;
using testing::HasSubstr;

fmha_problem problem_of(const Case& c) { return Trial(c).problem(FMHA_FORWARD); }

std::string refusal(const fmha_problem& problem, const fmha_options& options = {}) {
  try {
    check_support(problem, options);
    return "";
  } catch (const backends::Unsupported& reason) {
    return reason.what();
  }
}

bool mask_shows(const Case& c, std::int64_t i, std::int64_t j) {
  const std::int64_t diagonal = i + (c.alignment == FMHA_BOTTOM_RIGHT ? c.s_k - c.s : 0);
  return (c.left < 0 || j >= diagonal - c.left) && (c.right < 0 || j <= diagonal + c.right);
}

// The comparisons that cuDNN's front end puts in its graph.
bool band_shows(const DiagonalBand& band, const Case& c, std::int64_t row, std::int64_t column) {
  const std::int64_t shift = band.bottom_right ? c.s_k - c.s : 0;
  return (!band.right_bound || row + shift + *band.right_bound >= column) &&
         (!band.left_bound || column + *band.left_bound - shift > row);
}

std::vector<Case> every_small_mask() {
  const std::vector<std::int64_t> limits = {-1, 0, 1, 2, 3, 4, 5, 1LL << 40};
  std::vector<Case> cases;
  for (std::int64_t s = 1; s <= 5; ++s) {
    for (std::int64_t s_k = 2; s_k <= 5; ++s_k) {
      for (const std::int64_t left : limits) {
        for (const std::int64_t right : limits) {
          for (const fmha_alignment at : {FMHA_TOP_LEFT, FMHA_BOTTOM_RIGHT}) {
            cases.push_back({.s = s, .s_k = s_k, .left = left, .right = right, .alignment = at});
          }
        }
      }
    }
  }
  return cases;
}

TEST(Cudnn, RefusesExactlyTheMasksThatLeaveAQueryWithNoKey) {
  for (const Case& c : every_small_mask()) {
    bool every_row_sees = true;
    for (std::int64_t i = 0; i < c.s; ++i) {
      bool sees = false;
      for (std::int64_t j = 0; j < c.s_k; ++j) sees = sees || mask_shows(c, i, j);
      every_row_sees = every_row_sees && sees;
    }
    ASSERT_EQ(refusal(problem_of(c)).empty(), every_row_sees) << describe(c);
  }
}

TEST(Cudnn, ItsBandShowsTheSameScoresAsTheMask) {
  int compared = 0;
  for (const Case& c : every_small_mask()) {
    const fmha_problem problem = problem_of(c);
    if (!refusal(problem).empty()) continue;
    ++compared;
    const DiagonalBand band = diagonal_band(problem);
    for (std::int64_t i = 0; i < c.s; ++i) {
      for (std::int64_t j = 0; j < c.s_k; ++j) {
        ASSERT_EQ(band_shows(band, c, i, j), mask_shows(c, i, j)) << describe(c);
      }
    }
  }
  EXPECT_GT(compared, 2000);
}

TEST(Cudnn, ASquareCausalMaskIsTopLeftWhicheverWayItWasSpelled) {
  const DiagonalBand band =
      diagonal_band(problem_of({.s = 8, .s_k = 8, .right = 0, .alignment = FMHA_BOTTOM_RIGHT}));
  EXPECT_FALSE(band.bottom_right);
  EXPECT_EQ(band.right_bound, 0);
  EXPECT_FALSE(band.left_bound);
}

TEST(Cudnn, OneQueryAtTheBottomRightNeedsNoMask) {
  const DiagonalBand band =
      diagonal_band(problem_of({.s = 1, .s_k = 8, .right = 0, .alignment = FMHA_BOTTOM_RIGHT}));
  EXPECT_FALSE(band.bottom_right || band.left_bound || band.right_bound);
}

TEST(Cudnn, ARefusalNamesTheFlag) {
  EXPECT_THAT(refusal(problem_of({.s = 0, .s_k = 8})), HasSubstr("-s=0"));
  EXPECT_THAT(refusal(problem_of({.s = 8, .s_k = 1})), HasSubstr("-s_k=1"));
  EXPECT_THAT(refusal(problem_of({.s_k = 8, .scale = 1e39})), HasSubstr("-scale=1e+39"));

  fmha_problem problem = problem_of({.s_k = 8});
  fmha_options options{};
  options.sm_count = 4;
  EXPECT_THAT(refusal(problem, options), HasSubstr("-sm-count=4"));
  problem.s_k = 16777217;
  EXPECT_THAT(refusal(problem), HasSubstr("-s_k=16777217"));
}

}  // namespace
}  // namespace fmha::test
