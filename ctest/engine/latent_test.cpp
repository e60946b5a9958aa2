// -v_in_k, -topk and the fp8 latent cache: their counts, their operands, and what a backend gets.
#include <cmath>
#include <cstring>
#include <random>
#include <set>

#include "operands/list_tensors.hpp"
#include "operands/operands.hpp"
#include "operands/sequence_rows.hpp"
#include "problem/census.hpp"
#include "problem/flags.hpp"
#include "problem/text.hpp"
#include "run/interface.hpp"
#include "runner_fixture.hpp"
#include "validate/spot_check.hpp"

namespace fmha::testing {
namespace {

using ::testing::HasSubstr;

Problem with_latent_cache(Problem p) {
  p.prec = Precision::kBf16;
  p.d = 576;
  p.d_v = 512;
  p.v_in_k = p.fp8_latent = true;
  return p;
}

Problem draw_listed(std::mt19937& random) {
  const auto draw = [&](std::int64_t most) {
    return static_cast<std::int64_t>(random() % (most + 1));
  };
  constexpr const char* kMasks[] = {"0", "1", "2", "b:6,1,2", "prefix:4", "blocks:3:0.5"};
  Problem p{.b = 3,
            .h = 4,
            .h_k = 2,
            .s = draw(40),
            .s_k = draw(90),
            .d = 8,
            .d_v = 4,
            .mask = parse_mask(kMasks[draw(5)])};
  p.seed = random();
  p.topk = 1 + draw(draw(30));
  p.init = draw(2) == 0 ? Init::kMixed : Init::kNormal;
  p.iperm = static_cast<Layout>(draw(1));
  p.group_mode = draw(1) == 0;
  for (int n = 0; p.group_mode && n < p.b; ++n) {
    p.seqlens_q.push_back(draw(p.s));
    p.seqlens_k.push_back(draw(p.s_k));
  }
  return p;
}

// Calls visit(query, its list, the keys that the mask shows it) for every head.
void for_each_list(const Problem& p, const auto& visit) {
  const Operands operands(p);
  const SequenceRows lists(p, Role::kIndices);
  const std::vector<Sequence> sequences = every_sequence(p);
  SequenceRows(p, Role::kQ).for_each([&](const SequenceRows::Row& row) {
    const Sequence& one = sequences[row.sequence];
    const Place query = {row.head, row.index, one.queries, one.keys, row.sequence};
    KeyRanges ranges;
    find_visible_keys(p, query, ranges);
    std::set<std::int64_t> seen;
    for (const KeyRange& range : ranges) {
      for (std::int64_t key = range.first; key < range.end; ++key) seen.insert(key);
    }
    const std::int64_t at = lists(row.sequence, row.head / (p.h / p.h_k), row.index);
    visit(query, list_at(operands[Role::kIndices], at), seen);
  });
}

TEST(Lists, WorkCountsTheListedKeysThatTheMaskShows) {
  std::mt19937 random(1);
  for (int n = 0; n < 80; ++n) {
    const Problem p = draw_listed(random);
    double scores = 0, blind_rows = 0;
    std::set<std::array<std::int64_t, 3>> keys;
    for_each_list(p, [&](const Place& query, auto list, const auto& seen) {
      const double before = scores;
      for (const std::int32_t key : list) {
        if (!seen.contains(key)) continue;
        ++scores;
        keys.insert({query.sequence, query.head / 2, key});
      }
      blind_rows += scores == before ? 1 : 0;
    });
    EXPECT_EQ(flop_count(p), 2 * (8 + 4) * scores) << problem_id(p);
    EXPECT_EQ(census_of(p).old_keys, keys.size()) << problem_id(p);
    EXPECT_EQ(census_of(p).blind_rows, blind_rows) << problem_id(p);
  }
}

TEST(Lists, HoldDistinctVisibleKeysAndThenMinusOne) {
  std::mt19937 random(2);
  for (int n = 0; n < 40; ++n) {
    Problem p = draw_listed(random);
    p.init = Init::kNormal;
    for_each_list(p, [&](const Place& query, auto list, const auto& seen) {
      if (query.head % 2 == 1) return;  // it may have other blocks than the head that drew
      const auto keys = list.first(std::min(list.size(), seen.size()));
      const std::set<std::int64_t> distinct(keys.begin(), keys.end());
      EXPECT_EQ(distinct.size(), keys.size());
      EXPECT_TRUE(std::ranges::includes(seen, distinct));
      EXPECT_EQ(std::ranges::count(list, -1), list.size() - keys.size());
    });
  }
}

TEST(Lists, AreInNoOrderAndGiveEveryKeyTheSameChance) {
  Problem p{.b = 1, .h = 1, .h_k = 1, .s = 3000, .s_k = 30, .d = 1, .d_v = 1, .mask = {}};
  p.topk = 20;
  std::vector<int> listings(p.s_k);
  int rises = 0;
  for_each_list(p, [&](const Place&, auto list, const auto&) {
    for (const std::int32_t key : list) ++listings.at(key);
    rises += list[0] < list[1] ? 1 : 0;
  });
  EXPECT_NEAR(rises, 1500, 150);
  for (const int count : listings) EXPECT_NEAR(count, 2000, 150);
}

TEST(Lists, OfTheMixedInputsHaveStraysAndTheHeavyKey) {
  Problem p{.b = 1,
            .h = 1,
            .h_k = 1,
            .s = 40,
            .s_k = 900,
            .d = 8,
            .d_v = 8,
            .mask = parse_mask("2"),
            .init = Init::kMixed};
  p.topk = 8;
  std::set<std::int64_t> strays;
  int hidden = 0;
  for_each_list(p, [&](const Place&, auto list, const auto& seen) {
    EXPECT_EQ(std::ranges::count(list, 300), 1);
    for (const std::int32_t key : list) {
      if (key < 0 || key >= p.s_k) strays.insert(key);
      hidden += key >= 0 && key < p.s_k && !seen.contains(key) ? 1 : 0;
    }
  });
  EXPECT_THAT(strays, ::testing::IsSupersetOf<std::int64_t>({INT32_MIN, -1, INT32_MAX}));
  EXPECT_GT(hidden, 0);
}

TEST(Latent, BytesCountSharedColumnsOnceAndTheLists) {
  Problem p{.b = 2, .h = 4, .h_k = 1, .s = 3, .s_k = 10, .d = 24, .d_v = 16, .mask = {}};
  p.v_in_k = true;
  constexpr double kQ = 2 * 4 * 3 * 24, kO = 2 * 4 * 3 * 16, kK = 2 * 10 * 24;
  EXPECT_EQ(byte_count(p), 2 * (kQ + kK + kO));
  p.topk = 12;
  p.direction = Direction::kBackward;
  EXPECT_EQ(byte_count(p), 4 * (kQ + kK + kO) + 4 * (2 * 4 * 3) + 4 * (2 * 3 * 12));
}

TEST(LatentCache, HasItsCodesThenItsScalesThenItsRopeColumns) {
  std::vector<float> values(576);
  for (int tile = 0; tile < 4; ++tile)
    values[128 * tile + tile] = -448 * 1.5F * static_cast<float>(1 << tile);
  values[129 + 1] = 3;
  values[575] = 1;
  std::array<std::uint8_t, 656> want{};
  for (int tile = 0; tile < 4; ++tile) want.at(128 * tile + tile) = 0xFE;
  want[130] = 0x38;
  const float scales[] = {1.5, 3, 6, 12};
  std::memcpy(&want[512], scales, sizeof scales);
  want[654] = 0x80;
  want[655] = 0x3F;
  std::array<std::uint8_t, 656> got{};
  encode(Element::kFp8Latent, values, reinterpret_cast<std::byte*>(got.data()));
  EXPECT_EQ(got, want);
}

TEST(LatentCache, HoldsValuesThatBf16HoldsToo) {
  const Problem p = with_latent_cache({.b = 1, .h = 1, .h_k = 1, .s = 1, .s_k = 50, .mask = {}});
  const Operands operands(p);
  const Tensor& cache = operands[Role::kK];
  std::vector<float> values(cache.shape().elements()), rounded(values.size());
  cache.read_rows(0, values);
  widened(cache).read_rows(0, rounded);
  EXPECT_EQ(values, rounded);
  Tensor again(cache.shape());
  again.write_rows(0, values);
  EXPECT_EQ(std::memcmp(again.data(), cache.data(), std::size_t{50} * 656), 0);
}

TEST(Latent, EigenSpotChecksListsAndAVThatLiesInK) {
  std::mt19937 random(3);
  for (int n = 0; n < 12; ++n) {
    Problem p = draw_listed(random);
    p.direction = Direction::kBackward;
    p.init = Init::kNormal;
    p.v_in_k = n % 2 == 0;
    p.p_drop = n % 3 == 0 ? 0.25 : 0;
    const Operands operands(p);
    const reference::Attention attention = operands.attention();
    const reference::Forward forward = reference::forward(attention);
    EXPECT_NO_THROW(spot_check(attention, forward, n)) << problem_id(p);
    EXPECT_NO_THROW(spot_check(attention, forward, reference::backward(attention, forward), n))
        << problem_id(p);
  }
}

using LatentRun = RunnerTest;

TEST_F(LatentRun, ABackendGetsNoVAndNoDv) {
  problem.v_in_k = true;
  problem.direction = Direction::kBackward;
  after_each_launch([](const Launch& launch) {
    EXPECT_EQ(launch.problem.v_in_k, 1);
    EXPECT_EQ(launch.buffers.v, nullptr);
    EXPECT_EQ(launch.buffers.dv, nullptr);
  });
  expect(Status::kPass, "");
}

// With several heads and entries, all three parts of a row move between launches.
TEST_F(LatentRun, EveryLaunchHasAnotherLatentCacheAndIsRight) {
  problem = with_latent_cache(problem);
  problem.s = 2;
  options.repeat = 6;
  std::set<std::string> caches;
  after_each_launch([&](const Launch& launch) {
    EXPECT_EQ(launch.problem.k.row, 656);
    caches.emplace(static_cast<const char*>(launch.buffers.k), 656);
  });
  expect(Status::kPass, "");
  EXPECT_GE(caches.size(), 6U);
}

TEST_F(LatentRun, ListsOfAnEarlierTimedLaunchDoNotServe) {
  problem.topk = 9;
  problem.names_init = true;  // which leaves out the hard inputs
  options.repeat = 6;
  std::vector<std::int32_t> kept(shape_of(problem, Role::kIndices).elements());
  suspect.on_launch = [&](const Launch& launch) {
    const std::span given(const_cast<std::int32_t*>(launch.buffers.indices), kept.size());
    if (launch.number == 1) std::ranges::copy(given, kept.begin());
    const bool cheats = launch.number > 1 && launch.number < options.repeat;
    if (cheats) std::ranges::swap_ranges(given, kept);
    launch.run_honestly();
    if (cheats) std::ranges::swap_ranges(given, kept);
  };
  expect(Status::kFail, HasSubstr("timed launches went wrong"));
}

TEST_F(LatentRun, AnOlderBackendIsOfferedNoneOfThem) {
  suspect.backend.problem_size = offsetof(fmha_problem, topk);
  expect(Status::kPass, "");
  problem.v_in_k = true;
  expect(Status::kUnsupported, HasSubstr("older"));
  problem.v_in_k = false;
  problem.topk = 3;
  expect(Status::kUnsupported, HasSubstr("older"));
}

TEST(LatentInterface, ContradictionsAreRefusedByTheLibraryAndByCpu) {
  const Problem p = with_latent_cache({.b = 1, .h = 1, .h_k = 1, .s = 1, .s_k = 4, .mask = {}});
  const std::pair<void (*)(fmha_problem&), const char*> cases[] = {
      {[](fmha_problem& x) { x.topk = -1; }, "topk"},
      {[](fmha_problem& x) { x.topk = 2; }, "contiguous rows"},
      {[](fmha_problem& x) { x.d = 256; }, "at most d"},
      {[](fmha_problem& x) { x.v_in_k = 0; }, "fp8_latent needs"},
      {[](fmha_problem& x) { x.k.row = 660; }, "multiples of 16"}};
  for (const fmha_backend* backend : {cpu_backend(), fmha_emu32_backend()}) {
    for (const auto& [spoil, reason] : cases) {
      fmha_problem asked = InterfaceProblem(p).get();
      spoil(asked);
      fmha_plan* plan = nullptr;
      fmha_plan_info info{};
      info.struct_size = sizeof info;
      fmha_message message{};
      EXPECT_NE(backend->prepare(&asked, nullptr, &plan, &info, &message), FMHA_OK);
      EXPECT_THAT(message.text, HasSubstr(reason)) << backend->name;
    }
  }
}

}  // namespace
}  // namespace fmha::testing
