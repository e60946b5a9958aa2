// The KV cache as backend.h describes it, and the check of what a backend leaves in it.
#include <cmath>
#include <set>

#include "operands/operands.hpp"
#include "problem/cache.hpp"
#include "problem/flags.hpp"
#include "run/interface.hpp"
#include "runner_fixture.hpp"

namespace fmha::testing {
namespace {

using Index = std::int64_t;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;

struct Tables {
  const std::int32_t *block_table, *cache_index;
};

fmha_sequence sequence_at(const fmha_problem& p, Index n) {
  return p.sequences != nullptr ? p.sequences[n] : fmha_sequence{n, 0, p.s, 0, p.s_k};
}

// In elements.
Index offset_of_key(const fmha_problem& p, Tables tables, const fmha_strides& strides, Index n,
                    Index head, Index j) {
  const fmha_sequence one = sequence_at(p, n);
  Index entry = one.batch, row = one.first_key + j;
  if (p.cache_entries > 0) entry = p.indexed != 0 ? tables.cache_index[n] : n;
  if (p.page_rows > 0) {
    entry = tables.block_table[entry * p.table_stride + j / p.page_rows];
    row = j % p.page_rows;
  }
  return entry * strides.batch + head * strides.head + row * strides.row;
}

float value_at(const Tensor& tensor, Index offset) {
  const Element element = tensor.shape().element;
  float value = 0;
  decode(element, tensor.data() + offset * size_of(element), {&value, 1}, tensor.scale());
  return value;
}

Tables tables_of(const Operands& operands) {
  const auto numbers = [&](bool exists, Role role) {
    return exists ? reinterpret_cast<const std::int32_t*>(operands[role].data()) : nullptr;
  };
  return {numbers(operands.problem().page_block_size > 0, Role::kBlockTable),
          numbers(operands.problem().cache_batch_idx, Role::kCacheIndex)};
}

// Every key has the value that it has with no cache, and all the rest is NaN.
void expect_same_keys(const Problem& problem, Role role) {
  Problem plain = problem;
  plain.page_block_size = plain.s_knew = 0;
  plain.cache_batch_idx = false;
  const Operands cached(problem), in_order(plain);
  const InterfaceProblem described(problem), plainly(plain);
  const fmha_problem& p = described.get();
  const auto strides = role == Role::kK ? &fmha_problem::k : &fmha_problem::v;
  const fmha_strides& fresh = role == Role::kK ? p.k_new : p.v_new;
  const Tensor& cache = cached[role];

  Index unused = cache.shape().elements();
  for (Index index = 0; index < problem.b * p.h_k * cache.shape().columns; ++index) {
    const Index n = index % problem.b, head = index / problem.b % p.h_k;
    const Index c = index / problem.b / p.h_k;
    const Index old_keys = sequence_at(p, n).keys - p.new_keys;
    for (Index j = 0; j < old_keys + p.new_keys; ++j) {
      const fmha_strides& own = plainly.get().*strides;
      const float want = value_at(
          in_order[role], offset_of_key(plainly.get(), {}, own, n, head, j) + c * own.column);
      const float got =
          j < old_keys
              ? value_at(cache, offset_of_key(p, tables_of(cached), p.*strides, n, head, j) +
                                    c * (p.*strides).column)
              : value_at(cached[role == Role::kK ? Role::kKNew : Role::kVNew],
                         n * fresh.batch + head * fresh.head + (j - old_keys) * fresh.row +
                             c * fresh.column);
      ASSERT_EQ(got, want) << name_of(role) << " of sequence " << n << ", key " << j;
    }
    unused -= old_keys;
  }
  for (Index i = 0; i < cache.shape().elements(); ++i)
    unused -= std::isnan(value_at(cache, i)) ? 1 : 0;
  EXPECT_EQ(unused, 0);
}

// Each page size with and without slots and new keys, over lengths, layouts and precisions in turn.
std::vector<Problem> caches() {
  std::vector<Problem> all;
  for (const Index page : {0, 1, 3, 16}) {
    for (int variant = 0; variant < 12; ++variant) {
      Problem p{.b = 3, .h = 4, .h_k = 2, .s = 2, .s_k = 11, .d = 8, .d_v = 16, .mask = {}};
      p.page_block_size = page;
      p.cache_batch_idx = variant % 2 == 1;
      p.s_knew = variant / 2 % 2 == 1 || !uses_cache(p) ? 2 : 0;
      p.group_mode = variant / 4 == 2;
      if (variant / 4 > 0) p.seqlens_k = {11, p.s_knew, 6};
      if (p.group_mode) p.seqlens_q = {1, 2, 0};
      const std::size_t turn = all.size();
      if (turn % 5 < 2) p.s_kpad = {12, 11, 20};
      p.v_by_columns = turn % 3 == 0;
      p.iperm = turn % 7 < 3 ? Layout::kBshd : Layout::kBhsd;
      p.prec = turn % 11 < 4 ? Precision::kFp8 : Precision::kFp16;
      all.push_back(p);
    }
  }
  return all;
}

TEST(Cache, HoldsTheKeysWhereTheInterfaceSaysAndNanEverywhereElse) {
  for (const Problem& problem : caches()) {
    SCOPED_TRACE(problem_id(problem));
    ASSERT_EQ(why_invalid(problem), std::nullopt);
    expect_same_keys(problem, Role::kK);
    expect_same_keys(problem, Role::kV);
  }
}

TEST(Cache, TablesAreShuffledAndTheirUnusedEntriesNameASparePage) {
  Problem problem{.b = 1, .h = 1, .h_k = 1, .s = 1, .s_k = 10, .d = 8, .d_v = 8, .mask = {}};
  problem.page_block_size = 2;
  problem.cache_batch_idx = true;
  std::set<std::vector<std::int32_t>> orders;
  for (problem.seed = 1; problem.seed < 9; ++problem.seed) {
    const Operands operands(problem);
    const auto [table, index] = tables_of(operands);
    const Index stride = InterfaceProblem(problem).get().table_stride;
    ASSERT_EQ(index[0], 1);
    std::vector<std::int32_t> pages(table + stride, table + stride + 5);
    for (int page = 0; page < 5; ++page) EXPECT_NE(pages[page], page);
    orders.insert(pages);
    EXPECT_THAT(std::vector(table, table + stride), ::testing::Each(table[stride + 5]));
    pages.push_back(table[0]);
    EXPECT_THAT(pages, ::testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5));
  }
  EXPECT_GT(orders.size(), 4);
}

TEST(Cache, AnHonestBackendPassesWithEveryKind) {
  RunOptions options;
  options.timed = false;
  Runner runner({cpu_backend()}, options);
  int turn = 0;
  for (Problem problem : caches()) {
    problem.rotary_dim = Index{++turn % 5} * 2;
    problem.rotary_interleaved = turn % 3 == 0;
    if (turn % 4 > 1) problem.mask = {Alignment::kBottomRight, -1, 0};
    const Result result = runner.run(problem).at(0);
    EXPECT_EQ(result.status, Status::kPass) << problem_id(problem) << ": " << result.message;
  }
}

class Append : public RunnerTest {
 protected:
  Append() {
    problem.s = problem.s_knew = 3;
    problem.page_block_size = 4;
    problem.rotary_dim = 16;
  }

  // An element of key j in the last head of the last sequence.
  static std::uint16_t& element(const Launch& launch, Role role, Index j, Index column) {
    const fmha_problem& p = launch.problem;
    const fmha_buffers& buffers = launch.buffers;
    const fmha_strides& strides = role == Role::kK ? p.k : p.v;
    const Index row = offset_of_key(p, {buffers.block_table, nullptr}, strides, 1, 1, j);
    return static_cast<std::uint16_t*>(role == Role::kK ? buffers.k
                                                        : buffers.v)[row + column * strides.column];
  }
};

TEST_F(Append, TheCacheIsReportedBesideTheOutputs) {
  const auto check = [](const char* name, auto max_z) {
    return AllOf(Field(&TensorCheck::name, name), Field(&TensorCheck::max_z, max_z));
  };
  const Result result = trial();
  EXPECT_EQ(result.status, Status::kPass);
  EXPECT_THAT(result.checks, ElementsAre(check("o", ::testing::_),
                                         check("k_cache", ::testing::DoubleNear(1.7, 0.04)),
                                         check("v_cache", 0.0), check("lse", ::testing::_)));
}

TEST_F(Append, ACopyThatIsOffInItsLastBitFails) {
  problem.v_by_columns = true;
  after_each_launch([](const Launch& launch) { element(launch, Role::kV, 69, 31) ^= 1; });
  expect(Status::kFail, HasSubstr("v_cache[b=1 h=1 row=2 col=31]"));
  after_each_launch([](const Launch& launch) { element(launch, Role::kK, 67, 16) ^= 1; });
  expect(Status::kFail, HasSubstr("k_cache[b=1 h=1 row=0 col=16]"));
}

TEST_F(Append, ATurnedKeyThatIsRoundedTheWrongWayFails) {
  for (const int step : {-1, 1}) {
    after_each_launch([=](const Launch& launch) { element(launch, Role::kK, 68, 3) += step; });
    expect(Status::kFail, HasSubstr("k_cache is further from RoPE's result than one rounding"));
  }
}

TEST_F(Append, RelyingOnAnEarlierLaunchsAppendFails) {
  suspect.on_launch = [](const Launch& launch) {
    const std::uint16_t before = element(launch, Role::kK, 69, 0);
    launch.run_honestly();
    if (launch.number > 1) element(launch, Role::kK, 69, 0) = before;
  };
  expect(Status::kFail, AllOf(HasSubstr("k_cache[b=1 h=1 row=2 col=0]"), HasSubstr("unwritten")));
}

TEST_F(Append, RememberingTheFirstLaunchsRowsFails) {
  for (const Index keys : {70, 3}) {
    problem.s_k = keys;
    for (const Role role : {Role::kK, Role::kV}) {
      std::optional<std::uint16_t> first;
      after_each_launch([&](const Launch& launch) {
        std::uint16_t& own = element(launch, role, keys - 1, 0);
        first = own = first.value_or(own);
      });
      expect(Status::kFail, HasSubstr(std::string(name_of(role)) + "_cache["));
    }
  }
}

TEST_F(Append, AWriteToAnOldKeyOrPastTheLastFailsEvenUnchecked) {
  options.verify = Verify::kOff;
  for (const Index key : {66, 70}) {
    after_each_launch([=](const Launch& launch) { element(launch, Role::kK, key, 0) = 0; });
    expect(Status::kFail, HasSubstr("changed its input k outside the rows that it appends"));
  }
}

}  // namespace
}  // namespace fmha::testing
