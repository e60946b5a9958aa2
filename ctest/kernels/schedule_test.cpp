#include <gtest/gtest.h>

#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <queue>
#include <random>
#include <set>
#include <span>
#include <tuple>

#include "work_list.hpp"

namespace fmha::kernels::hopper {
namespace {

constexpr int kSeeds = 300;

Instance instance_of(Design design) {
  if (design == Design::kPaged)
    return {{"", "", "", FMHA_BF16, 128, 128, 128, 128, 0.8}, nullptr, 0, {}};
  const bool forward = design == Design::kForward || design == Design::kFp8Forward;
  return {{"", "", "", design == Design::kFp8Forward ? FMHA_E4M3 : FMHA_BF16, 128, 128,
           forward ? 192 : (design == Design::kOnePass ? 64 : 128),
           forward ? 96 : (design == Design::kOnePass ? 128 : 64), 0.8},
          nullptr,
          0,
          {}};
}

Tilings tilings_for(Design design, const fmha_problem& problem, int workers) {
  return tilings_of(design, instance_of(design), problem, schedule::Bounds(problem),
                    {nullptr, "", workers});
}

fmha_problem dense(int64_t b, int64_t h, int64_t s) {
  fmha_problem problem = fmha_default_problem();
  problem.b = b;
  problem.h = problem.h_k = h;
  problem.s = problem.s_k = s;
  problem.d = problem.d_v = 128;
  return problem;
}

// A batch of one shape or packed sequences, some empty, under any mask, for each design in turn.
// One seed in seven has lengths that break the bounds.
struct Drawn {
  explicit Drawn(int seed)
      : random(seed), design(static_cast<Design>(seed % 5)), broken(seed % 7 == 6) {
    const int swept = 1 + below(3);
    const int shares = 1 + below(2);
    problem = dense(1 + below(4), 1 + below(4), 1 + below(900));
    problem.h *= int64_t{swept} * shares;
    problem.s_k = below(2) == 0 ? problem.s : 1 + below(900);
    problem.mask_left = below(2) == 0 ? -1 : below(300);
    problem.mask_right = below(2) == 0 ? -1 : below(2) * below(300);
    problem.mask_alignment = below(2) == 0 ? FMHA_TOP_LEFT : FMHA_BOTTOM_RIGHT;
    problem.bias_kind = below(4) == 0 ? FMHA_ELEMENTWISE_BIAS : FMHA_NO_BIAS;
    problem.bias_columns = 900;
    if (design == Design::kPaged) problem.s = 1 + problem.s / (1 + below(20));
    problem.batch_invariant = design == Design::kPaged && below(3) == 0 ? 1 : 0;
    if (broken || below(3) > 0) pack(seed < 5 ? 600 : 1 + below(6));

    const int workers = below(2) == 0 ? 1 + below(4) : 1 + below(132);
    tilings = tilings_for(design, problem, workers);
    tilings.main.costs.split = tilings.main.costs.combine =
        100;  // so that short tiles are split too
    if (is_backward()) {
      tilings.main.repeats = swept;
      tilings.main.heads = static_cast<int>(problem.h) / swept;
      tilings.main.most_splits = shares > 1 ? 1 : kMostSplits;
    }
    if (design == Design::kOnePass && seed % 2 == 0) order();
    launched = launch_of(tilings, problem, buffers, workers, 0);
  }

  int below(int limit) { return static_cast<int>(random() % limit); }
  // As for sums of dQ that are added in turn.
  void order() {
    schedule::Tiling& keys = tilings.main;
    keys.ascending = true;
    keys.most_splits = 1;
    keys.team = 1 + below(keys.heads);
    while (keys.heads % keys.team != 0) ++keys.team;
  }

  bool is_backward() const { return design == Design::kOnePass || design == Design::kTwoPass; }

  void pack(int count) {
    const int longest = count > 100 ? 150 : 700;
    if (count > 100) problem.h /= std::exchange(problem.h_k, 1);
    for (auto* starts : {&query_starts, &key_starts}) {
      starts->push_back(0);
      for (int n = 0; n < count; ++n) {
        const bool decodes = design == Design::kPaged && starts == &query_starts && below(2) == 0;
        starts->push_back(starts->back() + (below(5) == 0 ? 0 : below(decodes ? 20 : longest)));
      }
    }
    problem.b = problem.device_lengths = 1;
    problem.sequence_count = count;
    problem.s = query_starts.back() + 1;
    problem.s_k = key_starts.back() + 1;
    problem.max_queries = problem.max_keys = longest;
    for (int n = 1; broken && n <= count; ++n) {
      const int wild[] = {-5, 0, below(2000), INT_MAX, INT_MIN};
      query_starts[n] = wild[below(5)];
      key_starts[n] = wild[below(5)];
    }
    buffers.cu_seqlens_q = query_starts.data();
    buffers.cu_seqlens_k = key_starts.data();
  }

  int sequences() const {
    return static_cast<int>(problem.device_lengths != 0 ? problem.sequence_count : problem.b);
  }

  std::pair<int64_t, int64_t> lengths(int n) const {
    if (problem.device_lengths == 0) return {problem.s, problem.s_k};
    return {query_starts[n + 1] - query_starts[n], key_starts[n + 1] - key_starts[n]};
  }

  bool sees(int n, int64_t query, int64_t key) const {
    const int64_t shift =
        problem.mask_alignment == FMHA_TOP_LEFT ? 0 : lengths(n).second - lengths(n).first;
    return (problem.mask_left < 0 || key >= query + shift - problem.mask_left) &&
           (problem.mask_right < 0 || key <= query + shift + problem.mask_right);
  }

  std::mt19937 random;
  Design design;
  bool broken;
  std::vector<int32_t> query_starts, key_starts;
  fmha_problem problem;
  Buffers buffers{};
  Tilings tilings;
  Launched launched;
};

const std::vector<std::unique_ptr<Drawn>>& all_drawn() {
  static const auto kAll = [] {
    std::vector<std::unique_ptr<Drawn>> all;
    all.reserve(kSeeds);
    for (int seed = 0; seed < kSeeds; ++seed) all.push_back(std::make_unique<Drawn>(seed));
    return all;
  }();
  return kAll;
}

void expect_each_score_once(const Drawn& drawn, Job job, const schedule::Tiling& tiling) {
  const bool keys = job == Job::kKeys;
  std::set<std::tuple<int, int, int, int>> steps;  // sequence, head, tile, block
  for (const Work& work : drawn.launched.work) {
    for (int step = 0; work.job == job && step < work.steps; ++step) {
      const int turn = work.skipped + step;
      ASSERT_TRUE(steps
                      .emplace(work.sequence, work.head + turn % tiling.repeats,
                               work.start / tiling.size,
                               work.block + (keys ? -turn / tiling.repeats : step))
                      .second);
    }
  }
  for (int n = 0; n < drawn.sequences(); ++n) {
    const auto [rows, columns] = drawn.lengths(n);
    for (int64_t score = 0; score < rows * columns; score += 397) {
      const auto query = static_cast<int>(score / columns);
      const auto key = static_cast<int>(score % columns);
      if (!drawn.sees(n, query, key)) continue;
      const auto head = static_cast<int>(score % drawn.problem.h);
      const int row = query * tiling.packed.value() + head % tiling.packed;
      ASSERT_TRUE(steps.contains({n, head - head % tiling.packed, (keys ? key : row) / tiling.size,
                                  (keys ? query : key) / tiling.block}));
    }
  }
}

// The splits of one tile.
using Tile = std::tuple<Job, int, int, int>;

Tile tile_of(const Work& work) {
  return {work.job, work.sequence, work.job == Job::kKeys ? work.kv_head : work.head, work.start};
}

// One block goes through the launch and counts as the kernels do. So a wait that is not over at
// once would last for ever.
class OneBlock {
 public:
  explicit OneBlock(const Drawn& drawn) : drawn_(drawn), list_(drawn.launched.list) {}

  int splits = 0;  // these count what the launch had
  int reused_sums = 0;
  int reused_partials = 0;

  void run() {
    if (drawn_.design == Design::kFp8Forward) copy_values();
    for (const GatedWork& work : drawn_.launched.work) ASSERT_NO_FATAL_FAILURE(take(work));
    EXPECT_TRUE(counts_.empty() && partials_.empty() && sums_.empty());
  }

 private:
  void add(const Gate& gate, int weight) {
    ASSERT_LT(reinterpret_cast<const std::byte*>(list_.counters + gate.index),
              &drawn_.launched.workspace.back());
    if ((counts_[gate.index] += weight) == gate.total) counts_.erase(gate.index);
  }

  void pass(const Gate& gate, int weight) {
    ASSERT_GE(counts_[gate.index], gate.opens);
    add(gate, weight);
  }

  void copy_values() {
    for (int index = 0; index < list_.schedules[kSide].positions(); ++index) {
      add(strips_.emplace_back(strip_at(list_, index)).gate, kSplitWeight);
    }
  }

  void take(const GatedWork& work) {
    ASSERT_GT(work.steps, 0);
    ASSERT_LE(work.queries.first + work.band.rows, drawn_.problem.s);
    ASSERT_LE(work.keys.first + work.band.columns, drawn_.problem.s_k);
    if (drawn_.design == Design::kFp8Forward) read_values(work);
    if (drawn_.is_backward()) take_backward(work);
    if (work.splits > 1) leave_partial(work);
  }

  void read_values(const GatedWork& work) {
    pass(work.waits, work.weight);
    const int strip_keys = drawn_.tilings.side.size;
    const int block_keys = drawn_.tilings.main.block.value();
    for (int key = work.block * block_keys; key < (work.block + work.steps) * block_keys;
         key += kSlabKeys) {
      const int place = work.record * kSlabKeys + key;
      const Strip& strip = strips_.at(place / strip_keys);
      ASSERT_EQ(std::tuple(strip.sequence.index, strip.kv_head, strip.key + place % strip_keys,
                           strip.gate.opens),
                std::tuple(work.sequence, work.kv_head, key, work.waits.opens));
    }
  }

  void take_backward(const GatedWork& work) {
    const int heads = work.job == Job::kKeys ? drawn_.tilings.main.repeats : 1;
    ASSERT_LE(work.record + heads * work.records, drawn_.launched.records);
    ASSERT_EQ(owners_.try_emplace(work.record, work.sequence, work.head).first->second,
              std::pair(work.sequence, work.head));
    if (work.reuse.opens > 0) pass(work.reuse, kTileWeight);
    // A gate opens with the last of what it waits for, and no sooner.
    Job& job = jobs_[work.gate];
    ASSERT_GE(work.job, job);
    if (std::exchange(job, work.job) != work.job) {
      ASSERT_EQ(counts_[work.gate], work.waits.opens);
    }
    const bool passes =
        work.job == (drawn_.design == Design::kOnePass ? Job::kPostprocess : Job::kKeys);
    const int signals = work.job == Job::kQueries ? kBackwardWarps : kCouriers;
    add(work.waits, work.weight * (passes ? 1 : signals));
    if (drawn_.design == Design::kOnePass) use_sums(work);
  }

  void use_sums(const GatedWork& work) {
    const bool keys = work.job == Job::kKeys;
    const int heads = keys ? drawn_.tilings.main.repeats : 1;
    for (int step = 0; step < work.steps; ++step) {
      const int head = (work.skipped + step) % heads;
      const int block = work.block + (keys ? -(work.skipped + step) / heads : step);
      const int place = static_cast<int>(sum_place(list_, work, head, block));
      const std::tuple own(work.sequence, work.head + head, block);
      ASSERT_LT(place, kEndRecords * list_.sum_ring.value());
      if (work.job == Job::kPreprocess) {
        ASSERT_TRUE(sums_.emplace(place, own).second);
      }
      ASSERT_TRUE(sums_.contains(place) && sums_[place] == own);
      if (work.job == Job::kPostprocess) sums_.erase(place);
      if (keys && drawn_.tilings.main.ascending) {
        ASSERT_LE(std::exchange(last_keys_[own], work.start), work.start);
      }
    }
    if (work.job == Job::kPreprocess && work.reuse.opens > 0) {
      ASSERT_EQ(freed_[work.reuse.index], sum_place(list_, work, 0, work.block));
      ++reused_sums;
    }
    if (work.job != Job::kPostprocess || work.frees == kNoCounter) return;
    add({work.frees, 0, work.reuse.total}, kCouriers * kTileWeight);
    freed_[work.frees] = sum_place(list_, work, 0, work.block);
  }

  void leave_partial(const GatedWork& work) {
    ++splits;
    ASSERT_LT(work.split, work.splits);
    ASSERT_LE((work.partial + work.splits) * kBackwardWarps,
              list_.sum_counters - list_.arrival_counters);
    ASSERT_TRUE(partials_.emplace(work.partial + work.split, tile_of(work)).second);
    if (drawn_.is_backward() && work.reuse.opens > 0) {
      ASSERT_EQ(freed_[work.reuse.index], work.partial);
      ++reused_partials;
    }
    if (++arrivals_[tile_of(work)] < work.splits) return;
    for (int split = 0; split < work.splits; ++split) {
      ASSERT_EQ(partials_.extract(work.partial + split).mapped(), tile_of(work));
    }
    if (!drawn_.is_backward() || work.frees == kNoCounter) return;
    add({work.frees, 0, work.reuse.total}, kBackwardWarps * kTileWeight);
    freed_[work.frees] = work.partial;
  }

  const Drawn& drawn_;
  const WorkList& list_;
  std::vector<Strip> strips_;
  std::map<int, int> counts_;  // of counters that are open
  std::map<int, Job> jobs_;
  std::map<int, std::pair<int, int>> owners_;  // of records
  std::map<int, int64_t> freed_;               // the place in a ring, by counter
  std::map<int, Tile> partials_;
  std::map<Tile, int> arrivals_;
  std::map<int, std::tuple<int, int, int>> sums_;
  std::map<std::tuple<int, int, int>, int> last_keys_;  // that have added to a block's sums
};

TEST(Schedule, EachPassMeetsEveryVisibleScoreOnce) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    const Drawn& drawn = *all_drawn()[seed];
    if (drawn.broken) continue;
    expect_each_score_once(drawn, drawn.is_backward() ? Job::kKeys : Job::kQueries,
                           drawn.tilings.main);
    if (drawn.design == Design::kTwoPass)
      expect_each_score_once(drawn, Job::kQueries, drawn.tilings.side);
  }
}

TEST(Schedule, ALoneBlockNeverWaitsOverwritesNothingAndClosesEveryCounter) {
  int splits = 0;
  int reused_sums = 0;
  int reused_partials = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    OneBlock block(*all_drawn()[seed]);
    ASSERT_NO_FATAL_FAILURE(block.run());
    splits += block.splits;
    reused_sums += block.reused_sums;
    reused_partials += block.reused_partials;
  }
  EXPECT_GT(std::min({splits, reused_sums, reused_partials}), kSeeds);
}

// When the last worker ends if each free one takes the next work, over the time of an even share.
double unevenness(std::span<const GatedWork> works, const schedule::Costs& costs, int workers) {
  std::priority_queue free_at{std::greater<>(), std::vector<double>(workers)};
  double total = 0;
  double end = 0;
  for (const Work& work : works) {
    const double steps = static_cast<double>(work.steps) * costs.step;
    const double own_end = free_at.top() + costs.tile + steps + (work.splits > 1 ? costs.split : 0);
    free_at.pop();
    free_at.push(own_end);
    total += steps + (work.split == 0 ? costs.tile : 0);
    end = std::max(end, own_end);
  }
  return end / (total / workers);
}

double unevenness(const fmha_problem& problem, const Buffers& buffers, int workers) {
  const Tilings tilings = tilings_for(Design::kForward, problem, workers);
  return unevenness(launch_of(tilings, problem, buffers, workers).work, tilings.main.costs,
                    workers);
}

TEST(Schedule, ALastWaveThatIsNearlyEmptyIsSharedOutUnlessForbidden) {
  fmha_problem problem = dense(1, 6, 3840);  // 120 tiles
  EXPECT_DOUBLE_EQ(unevenness(problem, {}, 40), 1);
  EXPECT_LT(unevenness(problem, {}, 38), 1.06);
  problem.num_splits = 1;
  EXPECT_NEAR(unevenness(problem, {}, 38), 4 * 38 / 120.0, 1e-6);
}

TEST(Schedule, CausalSequencesOfAnyLengthsEndEvenly) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 30; ++trial) {
    std::vector<int32_t> starts = {0};
    for (int n = 0; n <= trial / 3; ++n)
      starts.push_back(starts.back() + (n == 0 ? 5000 : 1) + static_cast<int>(random() % 5000));
    fmha_problem problem = dense(1, 8 + trial % 3 * 12, starts.back());
    problem.mask_right = 0;
    problem.device_lengths = 1;
    problem.sequence_count = std::ssize(starts) - 1;
    Buffers buffers{};
    buffers.cu_seqlens_q = buffers.cu_seqlens_k = starts.data();
    EXPECT_LT(unevenness(problem, buffers, 132), 1.1) << "trial " << trial;
  }
}

// A server's step on 132 SMs: sequence n has queries[n] against keys[n], with 8 heads to each of 8.
struct Step {
  Step(const std::vector<int32_t>& queries, std::vector<int32_t> keys, bool invariant = false) {
    std::vector<int32_t> starts = {0};
    std::partial_sum(queries.begin(), queries.end(), std::back_inserter(starts));
    fmha_problem problem = dense(1, 64, starts.back());
    problem.h_k = 8;
    problem.s_k = std::ranges::max(keys);
    problem.device_lengths = 1;
    problem.sequence_count = problem.cache_entries = std::ssize(keys);
    problem.batch_invariant = invariant ? 1 : 0;
    Buffers buffers{};
    buffers.cu_seqlens_q = starts.data();
    buffers.seqlens_k = keys.data();
    tilings = tilings_for(Design::kPaged, problem, 132);
    launched = launch_of(tilings, problem, buffers, 132);
  }

  int workers(int which) const { return launched.list.schedules[which].totals->workers; }

  double unevenness_of(int which) const {
    const std::span all(launched.work);
    const auto streamed =
        std::ranges::count_if(all, [](const Work& work) { return work.band.rows <= 16; });
    return which == kMain ? unevenness(all.subspan(streamed), tilings.main.costs, workers(which))
                          : unevenness(all.first(streamed), tilings.side.costs, workers(which));
  }

  Tilings tilings;
  Launched launched;
};

TEST(Schedule, AMixedStepSharesItsWorkersByTheWorkOfEachKindAndEachEndsEvenly) {
  std::mt19937 random(7);
  std::vector<int32_t> queries(40, 1);
  std::vector<int32_t> keys(40);
  std::ranges::generate(keys, [&] { return 2000 + random() % 20000; });
  EXPECT_EQ(Step(queries, keys).workers(kSide), 132);
  keys[0] = 9000;
  queries[1] = keys[1] = 200;
  int fewer = 0;
  for (const int chunk : {150, 600, 1100, 4000}) {
    queries[0] = chunk;
    const Step step(queries, keys);
    EXPECT_GT(step.workers(kMain), fewer) << chunk;
    fewer = step.workers(kMain);
    EXPECT_EQ(step.workers(kMain) + step.workers(kSide), 132);
    EXPECT_GT(step.workers(kSide), 0);
    EXPECT_LT(std::max(step.unevenness_of(kMain), step.unevenness_of(kSide)), 1.12) << chunk;
  }
}

TEST(Schedule, ThinTilesNeedFewerWorkersToKeepTheMemoryBusy) {
  const auto computing = [](int drafted) {
    std::vector<int32_t> queries(40, drafted);
    queries[0] = 1000;
    return Step(queries, std::vector<int32_t>(40, 9000)).workers(kMain);
  };
  EXPECT_GT(computing(1), computing(2));
  EXPECT_EQ(computing(2), computing(3));
}

TEST(Schedule, AnInvariantSequenceHasTheSameSplitsInAnyBatch) {
  const auto splits_of_first = [](const Step& step) {
    std::set<std::tuple<int, int, int, int>> splits;
    for (const Work& work : step.launched.work) {
      if (work.sequence == 0) splits.emplace(work.head, work.start, work.block, work.steps);
    }
    return splits;
  };
  for (const int rows : {1, 5, 20}) {
    std::vector<int32_t> queries(70, 1);
    std::vector<int32_t> keys(70, 90000);
    queries[0] = rows;
    queries[9] = 500;
    keys[0] = 30000;
    const auto alone = splits_of_first(Step({rows}, {30000}, true));
    EXPECT_GT(alone.size(), 16);
    EXPECT_EQ(splits_of_first(Step(queries, keys, true)), alone);
    EXPECT_NE(splits_of_first(Step(queries, keys)), splits_of_first(Step({rows}, {30000})));
  }
}

}  // namespace
}  // namespace fmha::kernels::hopper
