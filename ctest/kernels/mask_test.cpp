#include "variant/mask.hpp"

#include <gtest/gtest.h>

#include <limits>
#include <random>
#include <vector>

namespace fmha::kernels {
namespace {

fmha_problem masked(int64_t s, int64_t s_k, int64_t left, int64_t right, fmha_alignment alignment) {
  fmha_problem problem{};
  problem.s = s;
  problem.s_k = s_k;
  problem.mask_left = left;
  problem.mask_right = right;
  problem.mask_alignment = alignment;
  return problem;
}

Band band_of(const fmha_problem& p) {
  return MaskLimits(p).band(static_cast<int>(p.s), static_cast<int>(p.s_k));
}

std::vector<fmha_problem> drawn_problems() {
  std::mt19937 random(7);
  const auto below = [&](int end) { return static_cast<int64_t>(random() % end); };
  const auto limit = [&] { return below(3) == 0 ? -1 : below(50); };
  std::vector<fmha_problem> problems(400);
  for (fmha_problem& problem : problems) {
    problem = masked(1 + below(70), 1 + below(70), limit(), limit(),
                     below(2) == 0 ? FMHA_TOP_LEFT : FMHA_BOTTOM_RIGHT);
  }
  return problems;
}

// The mask as the interface words it.
bool sees(const fmha_problem& p, int64_t i, int64_t j) {
  const int64_t centre = i + (p.mask_alignment == FMHA_BOTTOM_RIGHT ? p.s_k - p.s : 0);
  return j < p.s_k && (p.mask_left < 0 || centre - p.mask_left <= j) &&
         (p.mask_right < 0 || j <= centre + p.mask_right);
}

constexpr int kRows = 8;
constexpr int kWidth = 12;

int visible_in_block(const fmha_problem& p, int row, int block) {
  int count = 0;
  for (int i = row; i < row + kRows && i < p.s; ++i) {
    for (int j = block * kWidth; j < (block + 1) * kWidth; ++j) count += sees(p, i, j) ? 1 : 0;
  }
  return count;
}

TEST(Band, HoldsExactlyTheVisibleScoresAndSoDoesItsTranspose) {
  for (const fmha_problem& p : drawn_problems()) {
    const Band band = band_of(p);
    for (int i = 0; i < p.s; ++i) {
      for (int j = 0; j < p.s_k; ++j) {
        ASSERT_EQ(band.sees(i, j), sees(p, i, j));
        ASSERT_EQ(band.transposed().sees(j, i), sees(p, i, j));
      }
    }
  }
}

TEST(Band, TouchesTheBlocksWithAVisibleScoreOrElseTheFirst) {
  for (const fmha_problem& p : drawn_problems()) {
    for (int row = 0; row < p.s; row += kRows) {
      std::vector<int> want;
      for (int block = 0; int64_t{block} * kWidth < p.s_k; ++block) {
        if (visible_in_block(p, row, block) > 0) want.push_back(block);
      }
      const Blocks reached = band_of(p).reached(row, kRows, kWidth);
      ASSERT_EQ(reached.end - reached.first, want.size());
      if (want.empty()) want = {0};
      const Blocks got = band_of(p).touched(row, kRows, kWidth);
      ASSERT_EQ(got.first, want.front());
      ASSERT_EQ(got.end, want.back() + 1);
    }
  }
}

TEST(Band, InteriorIsTheBlocksWithNoHiddenScore) {
  for (const fmha_problem& p : drawn_problems()) {
    for (int row = 0; row + kRows <= p.s; row += kRows) {
      const Blocks interior = band_of(p).interior(row, kRows, kWidth);
      for (int block = 0; int64_t{block} * kWidth < p.s_k; ++block) {
        ASSERT_EQ(interior.contains(block), visible_in_block(p, row, block) == kRows * kWidth);
        ASSERT_EQ(band_of(p).shows_whole(row, kRows, block * kWidth, kWidth),
                  interior.contains(block));
      }
    }
  }
}

TEST(Band, AWindowPastAnIntIsNoLimit) {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  const Band band = band_of(masked(kMaxLength, kMaxLength, kHuge, kHuge, FMHA_BOTTOM_RIGHT));
  for (const int row : {0, kMaxLength - 1}) {
    EXPECT_EQ(band.first_column(row), 0);
    EXPECT_EQ(band.end_column(row), kMaxLength);
  }
}

}  // namespace
}  // namespace fmha::kernels
