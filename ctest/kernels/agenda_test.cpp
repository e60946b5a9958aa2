#include "hopper/agenda.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <tuple>

namespace fmha::kernels::hopper {
namespace {

constexpr Costs kCosts = {.step = 2000, .task = 1000, .part = 1500};
constexpr int kSeeds = 150;

Design forward_design() { return {.passes = {{Job::kQueries, 192, 96, kCosts}}}; }

Design one_pass_design(int swept_heads) {
  return {{{Job::kKeys, 128, 64, kCosts, 2}}, 64, swept_heads, true};
}

Design two_pass_design(int swept_heads) {
  return {{{Job::kQueries, 128, 64, kCosts, 8}, {Job::kKeys, 64, 128, kCosts}}, 128, swept_heads};
}

fmha_problem uniform(int64_t b, int64_t h, int64_t s) {
  fmha_problem problem{};
  problem.b = b;
  problem.h = problem.h_k = h;
  problem.s = problem.s_k = s;
  problem.mask_left = problem.mask_right = -1;
  return problem;
}

// Packed sequences, some empty, under any mask, for each of the three kernels in turn.
struct Drawn {
  explicit Drawn(int seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    const auto length = [&] { return below(5) == 0 ? 0 : below(700); };
    const int swept_heads = 1 + below(3);
    problem = uniform(1, 1 + below(2), 0);
    problem.h *= int64_t{swept_heads} * (1 + below(2));
    for (int count = 1 + below(4); count > 0; --count) {
      sequences.push_back({0, problem.s, length(), problem.s_k, length()});
      problem.s += sequences.back().queries;
      problem.s_k += sequences.back().keys;
    }
    problem.sequences = sequences.data();
    problem.sequence_count = std::ssize(sequences);
    problem.mask_left = below(2) == 0 ? -1 : below(300);
    problem.mask_right = below(2) == 0 ? -1 : below(2) * below(300);
    problem.mask_alignment = below(2) == 0 ? FMHA_TOP_LEFT : FMHA_BOTTOM_RIGHT;
    const Design designs[] = {forward_design(), one_pass_design(swept_heads),
                              two_pass_design(swept_heads)};
    design = designs[seed % 3];
    agenda = make_agenda(problem, design, 1 + below(132));
  }

  bool sees(const fmha_sequence& one, int64_t query, int64_t key) const {
    const int64_t shift = problem.mask_alignment == FMHA_TOP_LEFT ? 0 : one.keys - one.queries;
    return (problem.mask_left < 0 || key >= query + shift - problem.mask_left) &&
           (problem.mask_right < 0 || key <= query + shift + problem.mask_right);
  }

  std::vector<fmha_sequence> sequences;
  fmha_problem problem;
  Design design;
  Agenda agenda;
};

using Step = std::tuple<int, int, int, int>;  // sequence, head, tile, block

std::set<Step> steps_of(const Drawn& drawn, const Pass& pass) {
  std::set<Step> steps;
  for (const Work& work : drawn.agenda.work) {
    if (work.job != pass.job) continue;
    for (int step = 0; step < work.steps; ++step) {
      const int heads = drawn.design.swept_heads;
      const int turn = work.skipped + step;
      const bool keys = pass.job == Job::kKeys;
      EXPECT_TRUE(steps
                      .emplace(work.sequence, work.head + (keys ? turn % heads : 0),
                               work.start / pass.tile, work.block + (keys ? -turn / heads : step))
                      .second);
    }
  }
  return steps;
}

TEST(Agenda, EachPassMeetsEveryVisibleScoreOnce) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Drawn drawn(seed);
    for (const Pass& pass : drawn.design.passes) {
      const std::set<Step> steps = steps_of(drawn, pass);
      const bool keys = pass.job == Job::kKeys;
      for (int n = 0; n < drawn.problem.sequence_count; ++n) {
        const fmha_sequence& one = drawn.sequences[n];
        for (int score = 0; score < one.queries * one.keys; score += 97) {
          const auto query = static_cast<int>(score / one.keys);
          const auto key = static_cast<int>(score % one.keys);
          if (!drawn.sees(one, query, key)) continue;
          ASSERT_TRUE(steps.contains({n, score % drawn.problem.h, (keys ? key : query) / pass.tile,
                                      (keys ? query : key) / pass.block}))
              << "seed " << seed;
        }
      }
    }
  }
}

TEST(Agenda, PartsOfATileHaveNeighbouringPartialsOfTheirOwn) {
  int shared_tiles = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Drawn drawn(seed);
    std::map<std::tuple<Job, int, int, int>, std::vector<Work>> tiles;
    for (const Work& work : drawn.agenda.work) {
      if (work.job != Job::kQueries && work.job != Job::kKeys) continue;
      const int head = work.job == Job::kKeys ? work.kv_head : work.head;
      tiles[{work.job, work.sequence, head, work.start}].push_back(work);
    }
    std::set<int> partials;
    for (const auto& [tile, parts] : tiles) {
      shared_tiles += parts.size() > 1 ? 1 : 0;
      for (const Work& work : parts) {
        ASSERT_EQ(work.parts, std::ssize(parts)) << "seed " << seed;
        if (work.parts == 1) continue;
        EXPECT_EQ(work.partial, parts.front().partial);
        EXPECT_LT(work.part, work.parts);
        EXPECT_LT(work.partial + work.part, drawn.agenda.partials);
        EXPECT_TRUE(partials.insert(work.partial + work.part).second);
      }
    }
  }
  EXPECT_GT(shared_tiles, kSeeds);
}

// One block goes through the list, counting as the kernels do.
TEST(Agenda, AGateOpensJustAfterAllThatItWaitsForAndEndsAtZero) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Drawn drawn(seed);
    if (drawn.design.record_rows == 0) continue;
    std::map<Job, int> signals = {{Job::kPrepare, 2}};
    for (const Pass& pass : drawn.design.passes) signals[pass.job] = pass.signals;
    std::vector<int> counts(drawn.agenda.gates);
    std::vector<Job> jobs(drawn.agenda.gates, Job::kEnd);
    for (const Work& work : drawn.agenda.work) {
      int& count = counts.at(work.gate.index);
      Job& job = jobs[work.gate.index];
      ASSERT_GE(work.job, job) << "seed " << seed;
      if (std::exchange(job, work.job) != work.job) {
        ASSERT_EQ(count, work.gate.opens) << "seed " << seed;
      }
      count = (count + (work.gate.opens > 0 ? 1 : 0) + signals[work.job]) % work.gate.total;
    }
    EXPECT_EQ(std::ranges::count(counts, 0), drawn.agenda.gates) << "seed " << seed;
  }
}

TEST(Agenda, ChoresTakeEveryRecordOnce) {
  for (int seed = 1; seed < kSeeds; seed += 3) {
    const Drawn drawn(seed);
    for (const Job job : {Job::kPrepare, Job::kFinish}) {
      std::vector<int> visits(drawn.agenda.records);
      for (const Work& work : drawn.agenda.work) {
        for (int i = 0; work.job == job && i < work.steps; ++i) {
          ++visits.at(work.record + work.block + i);
        }
      }
      EXPECT_EQ(std::ranges::count(visits, 1), drawn.agenda.records) << "seed " << seed;
    }
  }
}

// With V packed by rows of one element, a strip's start is a key.
TEST(Agenda, StripsCopyEachKeyThatIsReadToWhereItIsRead) {
  constexpr int kStripKeys = 128;
  for (int seed = 0; seed < kSeeds; seed += 3) {
    Drawn drawn(seed);
    drawn.problem.v = {.batch = 0, .head = 10'000, .row = 1, .column = 1};
    drawn.design.strip_keys = kStripKeys;
    const Agenda agenda = make_agenda(drawn.problem, drawn.design, 7);
    std::vector<int> counts(agenda.gates);
    for (const Strip& strip : agenda.strips) ++counts.at(strip.gate.index);
    std::vector<int> totals = counts;
    for (const Work& work : agenda.work) ++totals.at(work.gate.index);
    for (const Work& work : agenda.work) {
      ASSERT_EQ(work.gate.opens, counts[work.gate.index]) << "seed " << seed;
      ASSERT_EQ(work.gate.total, totals[work.gate.index]) << "seed " << seed;
      const fmha_sequence& one = drawn.sequences[work.sequence];
      for (int key = work.block * 96; key < (work.block + work.steps) * 96; key += kSlabKeys) {
        const int place = work.record * kSlabKeys + key;
        const Strip& strip = agenda.strips.at(place / kStripKeys);
        ASSERT_EQ(strip.start + place % kStripKeys,
                  work.kv_head * drawn.problem.v.head + one.first_key + key);
        ASSERT_EQ(strip.keys - place % kStripKeys, one.keys - key);
        ASSERT_EQ(strip.gate.index, work.gate.index);
        ASSERT_EQ(strip.gate.total, work.gate.total);
      }
    }
  }
}

TEST(Agenda, ALastWaveThatIsNearlyEmptyIsSharedOut) {
  const double tile = kCosts.task + 40 * kCosts.step;
  const Agenda whole = make_agenda(uniform(1, 6, 3840), forward_design(), 40);  // 120 tiles
  EXPECT_EQ(whole.partials, 0);
  EXPECT_EQ(whole.cycles, 3 * tile);
  const Agenda shared = make_agenda(uniform(1, 6, 3840), forward_design(), 38);
  EXPECT_GT(shared.cycles, 120 * tile / 38);
  EXPECT_LT(shared.cycles, 3.4 * tile);
  Design uncut = forward_design();
  uncut.cuts = false;
  EXPECT_EQ(make_agenda(uniform(1, 6, 3840), uncut, 38).cycles, 4 * tile);
}

}  // namespace
}  // namespace fmha::kernels::hopper
