#include <gtest/gtest.h>

#include <set>
#include <string>

#include "variant/dropout.hpp"
#include "variant/features.hpp"

namespace fmha::kernels {
namespace {

fmha_problem featureless_problem() {
  fmha_problem problem = fmha_default_problem();
  problem.b = problem.h = problem.h_k = 1;
  problem.scale = 1;
  problem.v.column = 1;
  return problem;
}

TEST(FeatureTable, HasEachBitNameAndLetterOnce) {
  std::set<std::string> names;
  std::set<char> letters;
  uint32_t bits = 0;
  for (const Feature& feature : kFeatureTable) {
    EXPECT_TRUE(names.insert(feature.name).second) << feature.name;
    EXPECT_TRUE(letters.insert(feature.letter).second) << feature.name;
    bits |= feature.bit;
  }
  EXPECT_EQ(bits, (1U << std::size(kFeatureTable)) - 1);
}

TEST(FeatureTable, AProblemNeedsOnlyWhatItAsksForInItsDirection) {
  fmha_problem problem = featureless_problem();
  EXPECT_EQ(features_needed(problem, false), 0U);
  problem.deterministic = 1;
  problem.soft_cap = 30;
  EXPECT_EQ(features_needed(problem, true), FMHA_FEATURE_SOFT_CAP | FMHA_FEATURE_SM_COUNT);
  problem.direction = FMHA_BACKWARD;
  EXPECT_EQ(features_needed(problem, false), FMHA_FEATURE_SOFT_CAP | FMHA_FEATURE_DETERMINISTIC);
}

TEST(DropoutMask, DropsTheBytesFromTheKeptShareOn) {
  fmha_problem problem = featureless_problem();
  for (problem.drop_256ths = 0; problem.drop_256ths < 256; ++problem.drop_256ths) {
    const Dropout dropout = Dropout::of(problem);
    const auto bit = [&](int byte) { return byte >= 256 - problem.drop_256ths ? 0x80U : 0U; };
    for (int byte = 0; byte < 256; ++byte) {
      const uint32_t word = byte * 0x00010001U + (255 - byte) * 0x01000100U;
      ASSERT_EQ(dropout.dropped_in(word), bit(byte) * 0x00010001U + bit(255 - byte) * 0x01000100U)
          << byte << " under " << problem.drop_256ths;
    }
  }
}

}  // namespace
}  // namespace fmha::kernels
