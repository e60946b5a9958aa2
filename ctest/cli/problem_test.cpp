#include "problem/problem.hpp"

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <set>

#include "problem/flags.hpp"
#include "problem/length_list.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

using Index = std::int64_t;

bool sees(const Problem& p, Index i, Index j) {
  const Index centre = i + (p.mask.alignment == Alignment::kBottomRight ? p.s_k - p.s : 0);
  return (p.mask.left < 0 || j >= centre - p.mask.left) &&
         (p.mask.right < 0 || j <= centre + p.mask.right);
}

TEST(Mask, EverySpellingShowsTheKeysThatItsDefinitionDoes) {
  // With 7 queries and 10 keys, the bottom-right diagonal is j = i + 3.
  const std::pair<const char*, std::function<bool(Index, Index)>> spellings[] = {
      {"0|n|no|residual|t:-1,-1|NO", [](Index, Index) { return true; }},
      {"1|t|causal|t:-1,0|xt:0|xt:-4|Causal", [](Index i, Index j) { return j <= i; }},
      {"2|b|b:-1,0|xb:0|xb:-1", [](Index i, Index j) { return j <= i + 3; }},
      {"t:2,1|xt:4|g:3,2|T:2,1", [](Index i, Index j) { return i - 3 < j && j < i + 2; }},
      {"b:2,2|xb:5", [](Index i, Index j) { return i + 1 <= j && j <= i + 5; }},
      {"t:0,0|xt:1|g:1,1", [](Index i, Index j) { return i == j; }},
      {"t:5,2147483647|t:5,-1|t:5,99999999999", [](Index i, Index j) { return j >= i - 5; }},
  };
  for (const auto& [texts, visible] : spellings) {
    for (const std::string_view text : split(texts, '|')) {
      Problem p;
      p.s = 7;
      p.s_k = 10;
      p.mask = parse_mask(text);
      for (Index n = 0; n < p.s * p.s_k; ++n) {
        ASSERT_EQ(sees(p, n / p.s_k, n % p.s_k), visible(n / p.s_k, n % p.s_k)) << text << " " << n;
      }
      EXPECT_EQ(parse_mask(to_text(p.mask)), p.mask) << text;
    }
  }
}

TEST(Mask, MalformedSpellingsAreRefused) {
  for (const char* text : {"", "3", "t:", "t:1", "t:1,2,3,4", "t:1,2,-3", "t:a,b", "x:1", "xt:1,2",
                           "g:0,1", "t:1:2"}) {
    EXPECT_THROW(parse_mask(text), BadValue) << text;
  }
}

TEST(Work, EightBitTensorsCountOneByteAndGradientsTwo) {
  Problem p{.b = 1, .h = 1, .h_k = 1, .s = 3, .s_k = 5, .d = 8, .d_v = 16, .mask = {}};
  constexpr int kInputs = 3 * 8 + 5 * 8 + 5 * 16, kO = 3 * 16, kLse = 3 * 4;
  p.prec = Precision::kFp8;
  EXPECT_EQ(byte_count(p), kInputs + kO);
  p.prec = Precision::kFp8Bf16;
  EXPECT_EQ(byte_count(p), kInputs + 2 * kO);
  p.direction = Direction::kBackward;
  EXPECT_EQ(byte_count(p), kInputs + 2 * kO + kO + kLse + 2 * kInputs);
}

TEST(Work, ACacheAddsItsAppendedRowsAndTheEntriesOfItsTablesThatAreNeeded) {
  // The query sees keys 89 to 99.
  Problem p{
      .b = 2, .h = 2, .h_k = 1, .s = 1, .s_k = 100, .d = 8, .d_v = 8, .mask = parse_mask("b:10,0")};
  double bytes = 2 * (2 + 11) * 16 * 2;
  EXPECT_EQ(byte_count(p), bytes);
  p.page_block_size = 8;  // pages 11 and 12
  EXPECT_EQ(byte_count(p), bytes += 2 * 2 * 4);
  p.cache_batch_idx = true;
  EXPECT_EQ(byte_count(p), bytes += 2 * 4);
  p.s_knew = 20;  // 9 more keys are read, 20 are written, and page 10 is needed
  EXPECT_EQ(byte_count(p), bytes += 2 * (9 + 20) * 16 * 2 + 2 * 4);
  p.rotary_dim = 4;  // both sequences have the same 20 positions
  EXPECT_EQ(byte_count(p), bytes + 20 * 4 * 2);
}

TEST(Work, ScoresAndBytesEqualABruteForceCount) {
  std::mt19937 random(7);
  const auto draw = [&](Index least, Index most) {
    return std::uniform_int_distribution<Index>(least, most)(random);
  };
  for (int trial = 0; trial < 2000; ++trial) {
    Problem p;
    p.b = 3, p.h = 4, p.h_k = 2, p.d = 16, p.d_v = 8;
    p.s = draw(0, 20), p.s_k = draw(0, 20);
    p.mask = {static_cast<Alignment>(draw(0, 1)), draw(-1, 12), draw(-1, 12)};
    Index scores = 0;
    std::set<Index> keys;
    for (Index n = 0; n < p.s * p.s_k; ++n) {
      if (!sees(p, n / p.s_k, n % p.s_k)) continue;
      ++scores;
      keys.insert(n % p.s_k);
    }
    ASSERT_EQ(flop_count(p), scores * 12 * 2 * 24) << problem_id(p);
    ASSERT_EQ(byte_count(p), (12 * p.s + 6 * std::ssize(keys)) * 24 * 2) << problem_id(p);
  }
}

TEST(Work, SequencesCountAsTheSumOfTheirOwnProblemsWhateverThePadding) {
  Problem batch;
  batch.direction = Direction::kBackward;
  batch.b = 3, batch.s = 30, batch.s_k = 40;
  batch.mask = parse_mask("b:4,1");
  batch.seqlens_q = {30, 0, 7}, batch.seqlens_k = {11, 9, 40}, batch.s_kpad = {50, 50, 50};
  Problem group = batch;
  group.group_mode = true;
  double flops = 0, bytes = 0;
  for (const auto& [s, s_k] : {std::pair{30, 11}, {0, 9}, {7, 40}}) {
    const Problem one{.direction = batch.direction, .b = 1, .s = s, .s_k = s_k, .mask = batch.mask};
    flops += flop_count(one);
    bytes += byte_count(one);
  }
  for (const Problem& p : {batch, group}) {
    EXPECT_EQ(flop_count(p), flops);
    EXPECT_EQ(byte_count(p), bytes);
  }

  const auto place = [](const Problem& p) {
    const Extents e = extents_of(p);
    const Sequence last = sequences_of(p).at(2);
    return std::vector{e.b,           e.s, e.s_k, e.longest_keys, last.batch, last.first_query,
                       last.first_key};
  };
  EXPECT_EQ(place(batch), (std::vector<Index>{3, 30, 50, 50, 2, 0, 0}));
  EXPECT_EQ(place(group), (std::vector<Index>{1, 37, 150, 40, 0, 30, 100}));
}

TEST(Work, ABiasIsReadOnceWhereItIsVisibleAndItsGradientWrittenWhole) {
  Problem p{.direction = Direction::kBackward,
            .b = 2,
            .h = 3,
            .h_k = 3,
            .s = 4,
            .s_k = 4,
            .mask = parse_mask("1")};
  const double plain = byte_count(p);
  for (const auto& [bias, bytes] :
       {std::pair{"e", 20}, {"e:1", 60}, {"a", 12}, {"a:1", 24}, {"e:2", 120}}) {
    p.bias = parse_bias(bias);
    EXPECT_EQ(byte_count(p) - plain, bytes) << bias;
  }
  p.dbias = true;
  EXPECT_EQ(byte_count(p) - plain, 120 + 6 * 16 * 2);
}

TEST(Dropout, IsRoundedTo256thsButNeverToNothingOrEverything) {
  for (const auto& [p_drop, dropped] :
       {std::pair{0.0, 0}, {1e-9, 1}, {0.1, 26}, {0.2, 51}, {0.9999, 255}}) {
    Problem p;
    p.p_drop = p_drop;
    EXPECT_EQ(drop_256ths(p), dropped);
  }
}

TEST(Work, ALongWindowCountsOnlyItsVisibleScores) {
  Problem p;
  p.s = p.s_k = 32768;
  p.mask = parse_mask("b:1023,0");
  EXPECT_EQ(visible_scores(p), 2 * 33'030'656);
}

// ck_tile prints 453.66 TFlops and 272.63 GB/s at 0.2 ms, and 453.66 and 218.53 at 0.5 ms.
TEST(Work, TheDefaultProblemHasCkTilesRates) {
  Problem p;
  EXPECT_NEAR(flop_count(p) / 0.2e9, 453.66, 0.005);
  EXPECT_NEAR(byte_count(p) / 0.2e6, 272.63, 0.005);
  p.direction = Direction::kBackward;
  EXPECT_NEAR(flop_count(p) / 0.5e9, 453.66, 0.005);
  EXPECT_NEAR(byte_count(p) / 0.5e6, 218.53, 0.005);
}

TEST(Id, HoldsTheShapeAndOnlyTheFlagsThatAreNotAtTheirDefault) {
  Problem p;
  EXPECT_EQ(problem_id(p), "fwd/b=2/h=8/s=3328/d=128");
  p.direction = Direction::kBackward;
  p.h_k = 2;
  p.d = p.d_v = 64;
  p.mask = parse_mask("xb:0");
  EXPECT_EQ(problem_id(p), "bwd/b=2/h=8/h_k=2/s=3328/d=64/mask=2");
}

TEST(LengthList, NxLIsNLengthsAndThreeOrMoreAreSpelledSo) {
  const std::vector<std::int64_t> lengths = {2048, 1, 1, 1, 1, 0, 0, 1024};
  EXPECT_EQ(parse_lengths("2k:3x1:1X1:2x0:1x1k"), lengths);
  EXPECT_EQ(spell_lengths(lengths), "2048:4x1:0:0:1024");
  for (const char* bad :
       {"0x5", "x5", "5x", "2x3x4", "-1x5", "2x-1", "1024kx1:1", "9999999999x1"}) {
    EXPECT_THROW(parse_lengths(bad), BadValue) << bad;
  }
}

TEST(Id, OfAnEarlierReleaseChangesOnlyInItsListsOfLengths) {
  EXPECT_EQ(respell_id("fwd/s=7:7:7:1/q_eff_lens=2,2,2/mask=t:1,1,1/load=a/s=1:1:1"),
            "fwd/s=3x7:1/q_eff_lens=3x2/mask=t:1,1,1/load=a/s=1:1:1");
  for (const char* same : {"bwd/b=1/s=70:/s_kpad=80", "fwd/s=?", "fwd/s", ""}) {
    EXPECT_EQ(respell_id(same), same);
  }
}

TEST(Command, QuotesWhatAShellWouldActOn) {
  EXPECT_EQ(shell_command({"run", "-mask=t:1,2", "a b", "$(x)", "it's", ""}),
            R"(run -mask=t:1,2 'a b' '$(x)' 'it'\''s' '')");
}

}  // namespace
}  // namespace fmha
