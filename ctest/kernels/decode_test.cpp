#include <gmock/gmock.h>

#include <climits>
#include <numeric>
#include <random>

#include "common/divisor.hpp"
#include "decode/params.hpp"
#include "decode/tiling.hpp"
#include "dispatch/checks.hpp"
#include "work_list.hpp"

namespace fmha::kernels {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Divisor, AgreesWithDivisionAtTheEdgesOfEveryQuotient) {
  std::mt19937 random(7);
  const auto any_size = [&] { return static_cast<int>(random() >> (1 + random() % 31)); };
  for (int trial = 0; trial < 20'000; ++trial) {
    const int value = trial < 100 ? trial + 1 : std::max(any_size(), 1);
    const Divisor divisor(value);
    const int multiple = std::max(any_size() / value * value, 1);
    for (const int number : {0, multiple - 1, multiple, INT_MAX / value * value - 1, INT_MAX}) {
      ASSERT_EQ(number / divisor, number / value) << number << " over " << value;
      ASSERT_EQ(number % divisor, number % value) << number << " over " << value;
    }
  }
  EXPECT_EQ(INT_MAX / Divisor(), INT_MAX);
}

fmha_problem one_query(int64_t b, int64_t s_k) {
  fmha_problem problem{};
  problem.b = b;
  problem.h = 32;
  problem.h_k = 8;
  problem.s = 1;
  problem.s_k = s_k;
  problem.d = problem.d_v = 128;
  problem.mask_left = problem.mask_right = -1;
  problem.k_new = problem.v_new = {0, 0, 128, 1};
  return problem;
}

// How many splits each sequence's tiles get on 132 SMs.
std::vector<int> splits_of(const fmha_problem& problem, const std::vector<int32_t>& keys = {}) {
  constexpr Instance kInstance = {
      {"", "", "", FMHA_FP16, 128, 128, 64, 64, 1}, nullptr, 0, {nullptr, 128, 0}};
  const Gpu gpu{&hopper::emulated_gpu(), "", 132};
  const schedule::Bounds bounds(problem);
  schedule::Scheduler scheduler(bounds, gpu);
  Workspace workspace;
  schedule::Schedule tiles =
      scheduler.add(decode::tiling_of(kInstance, problem, bounds, gpu), workspace).schedule;
  std::vector<std::byte> memory(workspace.bytes());
  Buffers buffers{};
  buffers.workspace = memory.data();
  buffers.seqlens_k = keys.data();
  scheduler.run(buffers, {&tiles}, nullptr);
  std::vector<int> splits(bounds.sequences);
  for (int position = 0; position < tiles.positions(); ++position) {
    const schedule::Found found = tiles.find(bounds.lengths_in(buffers), position);
    splits.at(found.sequence.index) = found.splits;
  }
  return splits;
}

TEST(Splits, FillTheSmsOnlyWhereTheBatchDoesNot) {
  using ::testing::Each;
  EXPECT_THAT(splits_of(one_query(264, 8192)), Each(1));
  EXPECT_THAT(splits_of(one_query(1, 64)), Each(1));
  EXPECT_THAT(splits_of(one_query(1, 100'000)).at(0) * 8,
              ::testing::AllOf(::testing::Ge(100), ::testing::Le(264)));
}

TEST(Splits, GoToTheLongSequencesUnlessForced) {
  fmha_problem problem = one_query(2, 100'000);
  problem.sequence_count = 2;
  problem.device_lengths = 1;
  EXPECT_THAT(splits_of(problem, {50, 100'000}), ::testing::ElementsAre(1, ::testing::Ge(8)));
  EXPECT_THAT(splits_of(problem, {100'000, 50}), ::testing::ElementsAre(::testing::Ge(8), 1));
  problem.num_splits = decode::kFanIn + 1;
  EXPECT_THAT(splits_of(problem, {50, 100'000}), ::testing::Each(problem.num_splits));
}

TEST(Splits, InvariantOnesAreThoseOfTheSequenceAloneUnderAnyBounds) {
  std::mt19937 random(3);
  for (const int count : {2, 40, 600}) {
    std::vector<int32_t> keys(count);
    for (int32_t& own : keys) own = static_cast<int32_t>(1 + random() % (200'000 >> random() % 9));
    fmha_problem batch = one_query(count, 200'000);
    batch.sequence_count = count;
    batch.device_lengths = batch.batch_invariant = 1;
    batch.max_total_keys = std::reduce(keys.begin(), keys.end());  // the least room for partials
    const std::vector<int> splits = splits_of(batch, keys);
    for (int n = 0; n < count; ++n) {
      fmha_problem alone = one_query(1, keys[n]);
      alone.batch_invariant = 1;
      ASSERT_EQ(splits[n], splits_of(alone).at(0)) << keys[n] << " keys among " << count;
      ASSERT_EQ(splits[n] > 1, keys[n] > 7 * 64) << keys[n];
    }
  }
}

TEST(CacheDescription, ContradictionsAreRefusedByName) {
  const auto expect_refusal = [](const char* name, void (*change)(fmha_problem&)) {
    fmha_problem problem = one_query(2, 100);
    problem.cache_entries = 20;
    problem.page_rows = 16;
    problem.table_stride = 7;
    problem.new_keys = 3;
    problem.rotary_dim = 64;
    problem.rotary_rows = 100;
    EXPECT_NO_THROW(check_problem(problem));
    change(problem);
    EXPECT_THAT([&] { check_problem(problem); }, ThrowsMessage<Unsupported>(HasSubstr(name)));
  };
  expect_refusal("num_splits", [](fmha_problem& p) { p.num_splits = -1; });
  expect_refusal("cache_entries", [](fmha_problem& p) { p.cache_entries = 0; });
  expect_refusal("backward", [](fmha_problem& p) { p.direction = FMHA_BACKWARD; });
  expect_refusal("table_stride", [](fmha_problem& p) { p.table_stride = 6; });
  expect_refusal("new_keys", [](fmha_problem& p) { p.new_keys = 101; });
  expect_refusal("rotary_dim", [](fmha_problem& p) { p.rotary_dim = 63; });
  expect_refusal("rotary_rows", [](fmha_problem& p) { p.rotary_rows = 99; });
  expect_refusal("k_new", [](fmha_problem& p) { p.k_new.row = 132; });
  expect_refusal("fp8_kv", [](fmha_problem& p) { p.fp8_kv = 1, p.input_type = FMHA_E4M3; });
  expect_refusal("8-bit", [](fmha_problem& p) { p.scaling = FMHA_PER_HEAD; });
  expect_refusal("page_rows",
                 [](fmha_problem& p) { p.fp8_kv = 1, p.scaling = FMHA_PER_PAGE, p.page_rows = 0; });
  expect_refusal("new_key_counts", [](fmha_problem& p) { p.uneven_new_keys = 1; });
  expect_refusal("new_key_counts", [](fmha_problem& p) {
    static constexpr int64_t kCounts[] = {3, 4};
    p.uneven_new_keys = 1, p.new_key_counts = kCounts;
  });
  expect_refusal("shared_keys", [](fmha_problem& p) { p.shared_keys = 101; });
  expect_refusal("dropout", [](fmha_problem& p) { p.batch_invariant = p.drop_256ths = 1; });
}

}  // namespace
}  // namespace fmha::kernels
