#include "reference/dropout.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <span>

#include "brute_force.hpp"

namespace fmha::reference::testing {
namespace {

using ::testing::ElementsAre;
using Bits = std::span<const std::uint8_t>;

constexpr Index kSide = 256;
constexpr Index kMatrix = kSide * kSide;

// The mask needs no tensors.
Attention dropping(int drop_256ths) {
  Attention a;
  a.b = a.h = a.h_k = 2;
  a.s = a.s_k = kSide;
  a.drop_256ths = drop_256ths;
  return a;
}

// How many standard deviations `hits` lies from what so many independent trials should give.
double surprise(double hits, std::size_t trials, double chance) {
  const double mean = static_cast<double>(trials) * chance;
  return std::abs(hits - mean) / std::sqrt(mean * (1 - chance));
}

// For masks that keep half.
double surprise_of_agreement(Bits a, Bits b) {
  const std::size_t count = std::min(a.size(), b.size());
  double same = 0;
  for (std::size_t n = 0; n < count; ++n) same += a[n] == b[n] ? 1 : 0;
  return surprise(same, count, 0.5);
}

// From kat_vectors in the Random123 distribution.
TEST(ReferenceDropout, PhiloxGivesThePublishedAnswers) {
  EXPECT_THAT(philox(0, 0, 0).at, ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox(UINT64_MAX, UINT64_MAX, UINT64_MAX).at,
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(philox(0x85a308d3'243f6a88, 0x03707344'13198a2e, 0x299f31d0'a4093822).at,
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(ReferenceDropout, TheFirstGroupTakesTheBytesOfTheFirstPublishedAnswer) {
  constexpr std::array<Index, 4> kPlaces = {0, 1, 8, 9};
  constexpr int kBytes[4][4] = {{0xd5, 0xe8, 0x27, 0x66},
                                {0x8d, 0xc5, 0x69, 0xe1},
                                {0x4c, 0xac, 0x57, 0xbc},
                                {0xd8, 0xdb, 0x00, 0x9b}};
  for (int drop = 0; drop < 256; ++drop) {
    Attention a = dropping(drop);
    a.s = a.s_k = 10;
    const std::vector<std::uint8_t> mask = keep_mask(a);
    for (int n = 0; n < 16; ++n) {
      ASSERT_EQ(mask[kPlaces[n / 4] * 10 + kPlaces[n % 4]], kBytes[n / 4][n % 4] < 256 - drop);
    }
  }
}

TEST(ReferenceDropout, TheMaskFollowsItsDefinitionAndIsZeroOutsideTheSequences) {
  for (const Shape& shape : random_featured_shapes(31, 90, 1)) {
    const Sample sample(shape);
    Grid want(sample.b * sample.h, sample.s, sample.longest_keys);
    for (const Part& part : sample.parts()) {
      for (Index i = 0; i < part.queries; ++i) {
        for (Index j = 0; j < part.keys; ++j) part.of_query(want, i, j) = part.keeps(i, j) ? 1 : 0;
      }
    }
    EXPECT_TRUE(std::ranges::equal(keep_mask(Encoded(sample).attention), want.values))
        << sample.describe();
  }
}

TEST(ReferenceDropout, KeepsAtItsRateInAllAndInEveryRowAndColumn) {
  for (const int drop : {1, 26, 128, 255}) {
    const std::vector<std::uint8_t> mask = keep_mask(dropping(drop));
    const double chance = (256 - drop) / 256.0;
    EXPECT_LT(surprise(std::accumulate(mask.begin(), mask.end(), 0.0), mask.size(), chance), 4);
    std::vector<double> kept(2 * kSide);
    for (std::size_t n = 0; n < mask.size(); ++n) {
      kept[n % kSide] += mask[n];
      kept[kSide + n / kSide % kSide] += mask[n];
    }
    for (const double hits : kept) EXPECT_LT(surprise(hits, mask.size() / kSide, chance), 6);
  }
}

TEST(ReferenceDropout, DoesNotRepeatAcrossKeysRowsHeadsOrSequences) {
  const std::vector<std::uint8_t> mask = keep_mask(dropping(128));
  for (const Index step : {Index{1}, kSide, kMatrix}) {
    for (Index lag = step; lag <= std::min(32 * step, 3 * kMatrix); lag += step) {
      EXPECT_LT(surprise_of_agreement(mask, Bits(mask).subspan(lag)), 4.5) << lag;
    }
  }
}

// Sets of rows also show one stream that merely starts later than another.
TEST(ReferenceDropout, DoesNotRepeatAcrossSeedsOrOffsets) {
  const std::vector<std::uint8_t> first = keep_mask(dropping(128));
  std::set<std::vector<std::uint8_t>> pieces;
  std::size_t count = 0;
  const auto add = [&](const std::vector<std::uint8_t>& mask) {
    for (auto at = mask.begin(); at != mask.end(); at += 64, ++count) pieces.emplace(at, at + 64);
  };
  add(first);
  for (const auto member : {&Attention::drop_seed, &Attention::drop_offset}) {
    for (const int bit : {0, 2, 31, 32, 63}) {
      Attention a = dropping(128);
      a.*member = std::uint64_t{1} << bit;
      const std::vector<std::uint8_t> mask = keep_mask(a);
      EXPECT_LT(surprise_of_agreement(first, mask), 4.5) << bit;
      add(mask);
    }
  }
  EXPECT_EQ(pieces.size(), count);
}

// Two long sequences with nothing to attend to make every matrix 2^28 positions, so sequence 16
// starts at 2^32, where a 32-bit position would repeat sequence 0.
TEST(ReferenceDropout, DoesNotRepeatPastTwoToThe32Positions) {
  constexpr Index kLong = 1 << 16;
  Shape shape = {.s = kLong + 64, .s_k = kLong + 64, .d = 1, .d_v = 1, .drop_256ths = 128};
  shape.sequences.resize(17);
  shape.sequences[0] = {0, 0, 32, 0, 32};
  shape.sequences[1] = {0, 64, kLong, 0, 0};
  shape.sequences[2] = {0, 0, 0, 64, kLong};
  shape.sequences[16] = {0, 32, 32, 32, 32};
  Sample sample(shape);
  for (Grid* grid : {&sample.q, &sample.k, &sample.v}) {
    std::copy_n(grid->values.begin(), 32, grid->values.begin() + 32);
  }
  const Answer got = solve(sample);
  const Exact want = brute_force(sample);
  for (const Which which : kAll) EXPECT_LT(distance(got.value[which], want.value[which]), 1e-11);
  for (Index i = 0; i < 32; ++i) {
    EXPECT_GT(std::abs(got.value[kO](0, i, 0) - got.value[kO](0, 32 + i, 0)), 1e-9);
  }
}

}  // namespace
}  // namespace fmha::reference::testing
