// How a backend is handed a problem: lengths and their bounds, packed views, alignment, and what
// its plan costs.
#include <chrono>
#include <set>
#include <thread>

#include "problem/flags.hpp"
#include "problem/lengths.hpp"
#include "runner_fixture.hpp"

namespace fmha::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Handover : public RunnerTest {
 protected:
  using Numbers = std::vector<std::int32_t>;

  struct SeenLengths {
    Numbers cu_q, cu_k, q, k;

    bool operator==(const SeenLengths&) const = default;
  };

  Handover() {
    problem.lse = true;  // or a second plan would give it
    suspect.on_prepare = [this](fmha_problem& p) { asked = p; };
    after_each_launch([this](const Launch& launch) {
      const auto read = [&](const std::int32_t* data, int extra) {
        return data != nullptr ? Numbers(data, data + problem.b + extra) : Numbers();
      };
      const fmha_buffers& b = launch.buffers;
      seen.push_back({read(b.cu_seqlens_q, 1), read(b.cu_seqlens_k, 1), read(b.seqlens_q, 0),
                      read(b.seqlens_k, 0)});
    });
  }

  void pack(const GivenLengths& given) {
    problem.group_mode = true;
    problem.given = given;
    resolve_lengths(problem, false);
  }

  std::string lengths_used() {
    const Result result = trial();
    EXPECT_EQ(result.status, Status::kPass) << result.message;
    return result.lengths_used;
  }

  fmha_problem asked{};
  std::vector<SeenLengths> seen;
};

TEST_F(Handover, PackedSequencesComeAsRunningSumsAndThePlanGetsTightBounds) {
  pack({.s = {5, 0, 20}, .s_k = {9, 30, 1}});
  EXPECT_EQ(lengths_used(), "device");
  EXPECT_EQ(seen.back(), (SeenLengths{{0, 5, 5, 25}, {0, 9, 39, 40}, {}, {}}));
  EXPECT_EQ(asked.sequences, nullptr);
  EXPECT_THAT(
      (std::vector{asked.sequence_count, asked.max_queries, asked.max_keys, asked.max_total_keys}),
      ElementsAre(3, 20, 30, 40));
}

TEST_F(Handover, PadsAddCountsAndACacheHasNoRunningSumOfKeys) {
  pack({.s = {5, 20}, .s_k = {9, 30}, .s_qpad = {8, 20}, .s_kpad = {32}});
  lengths_used();
  EXPECT_EQ(seen.back(), (SeenLengths{{0, 8, 28}, {0, 32, 64}, {5, 20}, {9, 30}}));
  pack({.s = {5, 20}, .s_k = {9, 30}});
  problem.page_block_size = 4;
  lengths_used();
  EXPECT_EQ(seen.back(), (SeenLengths{{0, 5, 25}, {}, {}, {9, 30}}));
}

TEST_F(Handover, ADenseBatchHasLengthsOnlyOnRequestAndAutoStaysOutOfTheId) {
  EXPECT_EQ(lengths_used(), "host");
  EXPECT_EQ(seen.back(), SeenLengths{});
  const std::string id = problem_id(problem);
  EXPECT_THAT(id, Not(HasSubstr("lengths")));
  problem.lengths = LengthsIn::kDevice;
  EXPECT_EQ(lengths_used(), "device");
  EXPECT_EQ(seen.back(), (SeenLengths{{}, {}, {45, 45}, {70, 70}}));
  EXPECT_THAT(problem_id(problem), HasSubstr("/lengths=device"));
}

TEST_F(Handover, ABackendWithoutTheAbilityGetsHostLengthsOrIsRefused) {
  suspect.backend.abilities = 0;
  pack({.s = {5, 20}, .s_k = {9, 30}});
  EXPECT_EQ(lengths_used(), "host");
  EXPECT_EQ(asked.device_lengths + asked.max_queries + asked.max_keys + asked.max_total_keys, 0);
  problem.max_s = 64;
  expect(Status::kUnsupported, HasSubstr("-max_s=64 needs lengths in device memory"));
  problem.lengths = LengthsIn::kDevice;
  expect(Status::kUnsupported, HasSubstr("-lengths=device needs lengths in device memory"));
}

TEST_F(Handover, OnlyTheFirstLaunchSeesOtherLengthsWhateverTheTimer) {
  pack({.s = {5, 20}, .s_k = {9, 30}});
  for (const int warmup : {-1, 0, 2}) {
    for (const Timer timer : {Timer::kGpu, Timer::kCpu, Timer::kGraph}) {
      options.warmup = warmup;
      options.timer = timer;
      options.timed = warmup >= 0;
      seen.clear();
      lengths_used();
      EXPECT_NE(seen.front(), seen.back());
      EXPECT_EQ(std::ranges::count(seen, seen.back()), seen.size() - 1);
    }
  }
}

TEST_F(Handover, OtherLengthsLeaveTheCacheAsItWas) {
  problem.s = problem.s_knew = 1;
  for (const std::int64_t b : {1, 3}) {
    for (const std::int64_t page : {0, 16}) {
      problem.b = b;
      problem.page_block_size = page;
      seen.clear();
      EXPECT_EQ(lengths_used(), "device");
      EXPECT_NE(seen.front(), seen.back());
    }
  }
}

TEST_F(Handover, AChangeToTheLengthsIsAChangedInput) {
  problem.lengths = LengthsIn::kDevice;
  after_each_launch(
      [](const Launch& launch) { const_cast<int*>(launch.buffers.seqlens_k)[1] = 3; });
  expect(Status::kFail, HasSubstr("changed its input seqlens_k"));
}

TEST_F(Handover, LooseBoundsReachThePlanItsTablesAndDropoutsMask) {
  problem.max_s = 100;
  problem.max_s_k = 1000;
  problem.max_total_k = 5000;
  problem.p_drop = 0.3;
  problem.page_block_size = 16;
  problem.s_knew = 2;
  problem.rotary_dim = 8;
  problem.mask = {Alignment::kBottomRight, -1, 0};
  EXPECT_EQ(lengths_used(), "device");
  EXPECT_THAT((std::vector{asked.max_queries, asked.max_keys, asked.max_total_keys}),
              ElementsAre(100, 1000, 5000));
  EXPECT_GE(asked.table_stride * asked.page_rows, 1000);
  EXPECT_EQ(asked.rotary_rows, 1000 - 2 + 100);

  suspect.on_prepare = [](fmha_problem& p) { p.max_keys = 70; };
  expect(Status::kFail, HasSubstr("o["));
}

TEST_F(Handover, BoundsAndViewsThatMakeNoSenseAreInvalid) {
  const auto reason = [&](auto change) {
    Problem changed = problem;
    change(changed);
    return why_invalid(changed).value_or("");
  };
  EXPECT_THAT(reason([](Problem& p) { p.max_s = 44; }), HasSubstr("less than the 45 queries"));
  EXPECT_THAT(reason([](Problem& p) { p.max_total_k = 139; }), HasSubstr("less than the 140"));
  EXPECT_THAT(reason([](Problem& p) { p.qkv_packed = Packing::kQkv; }), HasSubstr("45 and 70"));
  problem.max_s_k = 71;
  EXPECT_THAT(reason([](Problem& p) { p.lengths = LengthsIn::kHost; }), HasSubstr("-max_s_k=71"));
  EXPECT_THAT(reason([](Problem& p) { p.bias = Bias::kMatrix; }), HasSubstr("70 columns"));
  problem.qkv_packed = Packing::kQkv;
  problem.s = problem.s_k;
  EXPECT_THAT(reason([](Problem&) {}), IsEmpty());
  EXPECT_THAT(reason([](Problem& p) { p.v_by_columns = true; }), HasSubstr("-vlayout=c"));
  EXPECT_THAT(reason([](Problem& p) { p.page_block_size = 8; }), HasSubstr("a KV cache"));
}

class PackedViews : public RunnerTest {
 protected:
  PackedViews() {
    problem.s = problem.s_k;
    problem.d_v = 48;
    problem.qkv_packed = Packing::kQkv;
  }

  static std::ptrdiff_t distance(const void* from, const void* to) {
    return static_cast<const std::uint16_t*>(to) - static_cast<const std::uint16_t*>(from);
  }
};

TEST_F(PackedViews, ARowHoldsTheHeadsOfQThenKThenVAndSoDoTheGradients) {
  problem.direction = Direction::kBackward;
  problem.deterministic = true;
  after_each_launch([](const Launch& launch) {
    const fmha_problem& p = launch.problem;
    const fmha_buffers& b = launch.buffers;
    EXPECT_THAT((std::vector{distance(b.q, b.k), distance(b.k, b.v), distance(b.dq, b.dk),
                             distance(b.dk, b.dv)}),
                ElementsAre(128, 64, 128, 64));
    for (const fmha_strides& strides : {p.q, p.k, p.v, p.dq, p.dk, p.dv}) {
      EXPECT_EQ(strides.row, 288);
      EXPECT_EQ(strides.batch, 70 * 288);
    }
  });
  expect(Status::kPass, "");
}

TEST_F(PackedViews, KeysAreAppendedToAPackedCache) {
  problem.qkv_packed = Packing::kKv;
  problem.s_knew = 3;
  problem.page_block_size = 8;
  expect(Status::kPass, "");
}

TEST_F(PackedViews, AChangedViewAndAWritePastTheBufferAreNamed) {
  after_each_launch(
      [](const Launch& launch) { *static_cast<std::uint16_t*>(launch.buffers.k) = 1; });
  expect(Status::kFail, HasSubstr("changed its input k"));
  after_each_launch([](const Launch& launch) {
    static_cast<std::uint16_t*>(launch.buffers.k)[2 * 70 * 288 - 128] = 0;
  });
  expect(Status::kFail, HasSubstr("wrote outside qkv, at byte 1 past its end"));
}

TEST_F(PackedViews, ARememberedLseIsWrong) {
  problem.lse = true;
  const std::int64_t rows = problem.b * problem.h * problem.s;
  std::vector<float> first;
  after_each_launch([&](const Launch& launch) {
    if (launch.number == 0) first.assign(launch.buffers.lse, launch.buffers.lse + rows);
    std::ranges::copy(first, launch.buffers.lse);
  });
  expect(Status::kFail, HasSubstr("lse["));
}

TEST_F(PackedViews, OnlyOffsetsOf256BytesSuitEveryBackend) {
  suspect.backend.abilities = 0;
  expect(Status::kUnsupported, HasSubstr("puts v at byte 384 of its buffer"));
  problem.d = 64;
  expect(Status::kPass, "");
}

TEST_F(Handover, Align16LeavesEveryBufferAt16Of32BytesWithItsGuards) {
  problem.align = 16;
  problem.direction = Direction::kBackward;
  problem.lengths = LengthsIn::kDevice;
  std::set<std::uintptr_t> remainders;
  after_each_launch([&](const Launch& launch) {
    const fmha_buffers& b = launch.buffers;
    for (const void* buffer : std::initializer_list<const void*>{
             b.q, b.k, b.v, b.o, b.lse, b.d_o, b.dq, b.dk, b.dv, b.workspace, b.seqlens_k}) {
      remainders.insert(reinterpret_cast<std::uintptr_t>(buffer) % 32);
    }
  });
  expect(Status::kPass, "");
  EXPECT_THAT(remainders, ElementsAre(16));
  after_each_launch([](const Launch& launch) { static_cast<char*>(launch.buffers.dq)[-1] = 0; });
  expect(Status::kFail, HasSubstr("outside dq, at byte 1 before its start"));
  suspect.backend.abilities = FMHA_TAKES_DEVICE_LENGTHS;
  expect(Status::kUnsupported, HasSubstr("-align=16 is less than the 256 bytes"));
}

class PlanTime : public RunnerTest {
 protected:
  void prepare_takes(int first_ms, int later_ms) {
    problem.lse = true;
    suspect.on_prepare = [=, this](fmha_problem&) {
      std::this_thread::sleep_for(std::chrono::milliseconds(plans++ == 0 ? first_ms : later_ms));
    };
  }

  int plans = 0;
};

TEST_F(PlanTime, LeavesOutTheFirstPlanAndResolvesMicroseconds) {
  prepare_takes(120, 0);
  const double ms = trial().plan_ms.value();
  EXPECT_GT(ms, 0);
  EXPECT_LT(ms, 1);
  EXPECT_GT(plans, 2);
}

TEST_F(PlanTime, ABackendThatIsAlwaysSlowPlansOnceMoreInAll) {
  prepare_takes(120, 120);
  Runner runner({&suspect.backend}, options);
  for (int n = 0; n < 2; ++n) EXPECT_GE(runner.run(problem).at(0).plan_ms.value(), 120);
  EXPECT_EQ(plans, 3);
}

TEST_F(PlanTime, IsNotMeasuredWhereNothingIsTimed) {
  prepare_takes(0, 0);
  options.timed = false;
  EXPECT_EQ(trial().plan_ms, std::nullopt);
  EXPECT_EQ(plans, 1);
}

}  // namespace
}  // namespace fmha::testing
