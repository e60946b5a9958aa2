// How a backend is told of a shared prefix and of uneven appends, and what is asked of its bits.
#include <array>

#include "problem/lengths.hpp"
#include "runner_fixture.hpp"

namespace fmha::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Serving : public RunnerTest {
 protected:
  Serving() {
    problem.lse = problem.group_mode = true;
    problem.page_block_size = 8;
    suspect.on_prepare = [this](fmha_problem& p) { asked = p; };
    step({.s = {3, 1, 2}, .s_k = {70, 40, 55}});
  }

  void step(const GivenLengths& given) {
    problem.given = given;
    problem.s_knew = given.s_knew.empty() ? 0 : std::ranges::max(given.s_knew);
    resolve_lengths(problem, false);
  }

  std::int64_t promised() {
    expect(Status::kPass, "");
    return asked.shared_keys;
  }

  fmha_problem asked{};
};

TEST_F(Serving, SharedKeysAreTheWholePagesThatEveryQuerySees) {
  problem.shared_prefix = 30;
  EXPECT_EQ(promised(), 24);
  problem.shared_prefix = 64;
  EXPECT_EQ(promised(), 40);  // the shortest sequence
  step({.s = {3, 0, 2}, .s_k = {70, 40, 55}});
  EXPECT_EQ(promised(), 48);  // which now has no query
  step({.s = {3, 1, 2}, .s_k = {70, 40, 55}, .s_knew = {0, 1, 0}});
  EXPECT_EQ(promised(), 32);
  step({.s = {3, 30, 2}, .s_k = {70, 40, 55}});
  problem.mask = {Alignment::kBottomRight, -1, 0};
  EXPECT_EQ(promised(), 11);  // the first of 30 queries on 40 keys
  problem.mask.left = 68;
  EXPECT_EQ(promised(), 0);  // the last query on 70 keys misses the first
}

TEST_F(Serving, SharedKeysLieInTheSamePagesAndNoOthersDo) {
  problem.shared_prefix = 30;
  after_each_launch([](const Launch& launch) {
    const std::int32_t* const table = launch.buffers.block_table;
    for (std::int64_t page = 0; page < 5; ++page) {
      for (const std::int64_t n : {1, 2}) {
        EXPECT_EQ(table[n * launch.problem.table_stride + page] == table[page], page < 3);
      }
    }
  });
  EXPECT_EQ(promised(), 24);
}

TEST_F(Serving, OlderBackendGetsNoPromiseAndNoFeatureThatItCannotSee) {
  suspect.backend.problem_size = offsetof(fmha_problem, fp8_kv);
  problem.shared_prefix = 30;
  EXPECT_EQ(promised(), 0);
  problem.batch_invariant = true;
  expect(Status::kUnsupported, HasSubstr("older"));
}

TEST_F(Serving, NewKeysArePackedOnlyWhereLengthsMustBeOnTheDevice) {
  using Numbers = std::vector<std::int64_t>;
  step({.s = {3, 1, 2}, .s_k = {70, 40, 55}, .s_knew = {4, 0, 2}});
  std::array<Numbers, 3> seen;
  after_each_launch([&](const Launch& launch) {
    const auto read = [](const auto* data, int count) {
      return data != nullptr ? Numbers(data, data + count) : Numbers();
    };
    seen = {read(launch.problem.new_key_counts, 3), read(launch.buffers.seqlens_new, 3),
            read(launch.buffers.cu_seqlens_new, 4)};
  });
  const auto expect_told = [&](LengthsIn lengths, std::int64_t rows,
                               const std::array<Numbers, 3>& want) {
    problem.lengths = lengths;
    expect(Status::kPass, "");
    EXPECT_EQ(asked.new_keys, rows);
    EXPECT_EQ(seen, want);
  };
  expect_told(LengthsIn::kHost, 4, {{{4, 0, 2}, {}, {}}});
  expect_told(LengthsIn::kAuto, 4, {{{}, {4, 0, 2}, {}}});
  expect_told(LengthsIn::kDevice, 6, {{{}, {}, {0, 4, 4, 6}}});
}

TEST_F(Serving, OneCodeOffInAnAppendedRowFails) {
  problem.kv_prec = Precision::kFp8;
  problem.rotary_dim = 16;
  problem.page_block_size = 0;
  step({.s = {3, 1, 2}, .s_k = {70, 40, 55}, .s_knew = {4, 0, 2}});
  after_each_launch([](const Launch& launch) {
    if (launch.number == 0) return;  // it has other lengths
    static_cast<std::uint8_t*>(launch.buffers.k)[69 * launch.problem.k.row] ^= 1;
  });
  expect(Status::kFail, HasSubstr("k_cache[b=0 h=0 row=3 col=0]"));
}

TEST_F(Serving, LastBitThatFollowsTheBatchFailsAndNamesTheSequence) {
  problem.batch_invariant = true;
  std::vector<std::int64_t> alone;
  after_each_launch([&](const Launch& launch) {
    if (launch.problem.sequence_count > 1 || launch.problem.write_lse == 0) return;
    alone.push_back(launch.problem.max_keys);
    if (alone.back() == 55) reinterpret_cast<std::uint32_t*>(launch.buffers.lse)[3] ^= 1;
  });
  for (const bool lse : {true, false}) {
    problem.lse = lse;
    alone.clear();
    expect(Status::kFail,
           AllOf(HasSubstr("sequence 2 has other bits"), HasSubstr("lse[h=1 row=1]")));
    EXPECT_THAT(alone, ElementsAre(70, 40, 55));
  }
}

}  // namespace
}  // namespace fmha::testing
