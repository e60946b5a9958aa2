#include <gmock/gmock.h>

#include <climits>
#include <random>

#include "cache/remainder.hpp"
#include "common/divisor.hpp"
#include "decode/params.hpp"
#include "decode/splits.hpp"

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

decode::Cut cut_for_132_sms(const fmha_problem& problem) {
  constexpr Instance kInstance = {
      {"", "", "", FMHA_FP16, 128, 128, 64, 64, 1}, nullptr, 0, {nullptr, 128, 0}};
  return decode::cut_keys(kInstance, problem, {nullptr, "sm_90", 132});
}

TEST(Splits, FillTheSmsOnlyWhereTheBatchDoesNot) {
  EXPECT_EQ(cut_for_132_sms(one_query(256, 8192)).most_splits, 1);
  EXPECT_EQ(cut_for_132_sms(one_query(1, 64)).most_splits, 1);
  const decode::Cut cut = cut_for_132_sms(one_query(1, 100'000));
  EXPECT_THAT(cut.most_splits * cut.copies,
              ::testing::AllOf(::testing::Ge(100), ::testing::Le(264)));
}

TEST(Splits, GoToTheLongSequencesUnlessForced) {
  const fmha_sequence sequences[] = {{0, 0, 1, 0, 50}, {1, 0, 1, 0, 100'000}};
  fmha_problem problem = one_query(2, 100'000);
  problem.sequence_count = 2;
  problem.sequences = sequences;
  decode::Cut cut = cut_for_132_sms(problem);
  EXPECT_EQ(cut.tiles.at(0).splits, 1);
  EXPECT_GE(cut.tiles.at(1).splits, 8);

  problem.num_splits = decode::kFanIn + 1;
  cut = cut_for_132_sms(problem);
  EXPECT_EQ(cut.tiles.at(0).splits, problem.num_splits);
  EXPECT_TRUE(cut.second_launch);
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
    EXPECT_NO_THROW(cache::check_description(problem));
    change(problem);
    EXPECT_THAT([&] { cache::check_description(problem); },
                ThrowsMessage<Unsupported>(HasSubstr(name)));
  };
  expect_refusal("num_splits", [](fmha_problem& p) { p.num_splits = -1; });
  expect_refusal("cache_entries", [](fmha_problem& p) { p.cache_entries = 0; });
  expect_refusal("backward", [](fmha_problem& p) { p.direction = FMHA_BACKWARD; });
  expect_refusal("table_stride", [](fmha_problem& p) { p.table_stride = 6; });
  expect_refusal("new_keys", [](fmha_problem& p) { p.new_keys = 101; });
  expect_refusal("rotary_dim", [](fmha_problem& p) { p.rotary_dim = 63; });
  expect_refusal("rotary_rows", [](fmha_problem& p) { p.rotary_rows = 99; });
  expect_refusal("k_new", [](fmha_problem& p) { p.k_new.row = 132; });
}

}  // namespace
}  // namespace fmha::kernels
