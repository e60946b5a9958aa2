// Every native instance, on shapes that its own tile makes awkward.
#include <map>

#include "backends/registry.hpp"
#include "run/plan.hpp"
#include "run/stage.hpp"
#include "support.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks for this name
static void PrintTo(const fmha_kernel_info& kernel, std::ostream* out) { *out << kernel.name; }

namespace fmha::testing {
namespace {

constexpr Mask kPlainMasks[] = {kNoMask, kCausal, kCausalBottomRight};

std::int64_t prime_above(std::int64_t n) {
  for (std::int64_t candidate = n + 1;; ++candidate) {
    std::int64_t factor = 2;
    while (candidate % factor != 0) ++factor;
    if (factor == candidate) return candidate;
  }
}

std::vector<std::int64_t> edge_lengths(std::int64_t tile) {
  return {0, 1, prime_above(tile / 4), tile - 1, tile, tile + 1, prime_above(2 * tile + tile / 2)};
}

class Instance : public NativeTest, public ::testing::WithParamInterface<fmha_kernel_info> {
 protected:
  Instance() { options.kernel_filter = std::string("^") + GetParam().name + "$"; }

  // Successive problems step through the GQA ratios 1, 3 and 8, the four pairs of layouts and LSE.
  // The periods share no factor with each other's or with the loops', so the combinations vary.
  Problem shaped(std::int64_t s, std::int64_t s_k, Mask mask) {
    constexpr struct {
      int b, h, h_k;
    } kHeads[] = {{2, 2, 2}, {1, 6, 2}, {1, 8, 1}, {2, 3, 1}, {1, 3, 3}};
    const auto [b, h, h_k] = kHeads[turn_ % 5];
    const int turn = turn_++;
    const bool forward = GetParam().direction == FMHA_FORWARD;
    return {.direction = forward ? Direction::kForward : Direction::kBackward,
            .b = b,
            .h = h,
            .h_k = h_k,
            .s = s,
            .s_k = s_k,
            .d = GetParam().d,
            .d_v = GetParam().d_v,
            .prec = GetParam().input_type == FMHA_FP16 ? Precision::kFp16 : Precision::kBf16,
            .iperm = static_cast<Layout>(turn % 2),
            .operm = static_cast<Layout>(turn / 2 % 2),
            .mask = mask,
            .lse = turn % 11 < 6};
  }

  // At least `per_sm` tiles of rows and of keys for each SM.
  Problem crowded(Mask mask, std::int64_t per_sm) {
    Problem problem = shaped(prime_above(2 * rows), prime_above(2 * keys), mask);
    problem.h_k = 4;
    problem.h = 8;
    problem.b = per_sm * gpu_facts().processors / (3 * problem.h_k) + 1;
    return problem;
  }

  Checker checker() const { return Checker(fmha_native_backend(), options); }

  const std::int64_t rows = GetParam().tile_rows;
  const std::int64_t keys = GetParam().tile_keys;
  RunOptions options = quick_options();

 private:
  int turn_ = 0;
};

// For compute-sanitizer, which sees a stray access only where no guard band absorbs it.
TEST_P(Instance, SmallRaggedCases) {
  options.guard_bands = false;
  Checker check = checker();
  check.expect_pass(shaped(1, 1, kNoMask));
  check.expect_pass(shaped(rows + 1, 2 * keys - 1, kCausal));
  check.expect_pass(shaped(2 * rows + 3, keys / 2 + 1, kCausalBottomRight));
  check.expect_pass(shaped(5, 0, kNoMask));
  Problem padded = shaped(rows - 1, keys + 1, {Alignment::kTopLeft, 9, 3});
  padded.d = padded.d_v = 40;
  check.expect_pass(padded);
}

TEST_P(Instance, LengthsAroundTheTile) {
  Checker check = checker();
  for (const std::int64_t s : edge_lengths(rows)) {
    for (const std::int64_t s_k : edge_lengths(keys)) {
      for (const Mask& mask : kPlainMasks) {
        if (s * s_k > 0 || mask == kCausalBottomRight) check.expect_pass(shaped(s, s_k, mask));
      }
    }
  }
}

TEST_P(Instance, Windows) {
  Checker check = checker();
  const std::int64_t shorter = prime_above(rows + keys / 2);
  const std::int64_t longer = prime_above(2 * (rows + keys));
  const std::pair<std::int64_t, std::int64_t> windows[] = {
      {0, 0}, {17, 0}, {keys, 30}, {-1, keys + 1}, {5, kMaxSize}};
  for (const auto& [left, right] : windows) {
    for (const Alignment alignment : {Alignment::kTopLeft, Alignment::kBottomRight}) {
      check.expect_pass(shaped(shorter, longer, {alignment, left, right}));
      check.expect_pass(shaped(longer, shorter, {alignment, left, right}));
    }
  }
}

TEST_P(Instance, PaddedHeadDims) {
  Checker check = checker();
  const std::pair<int, int> dims[] = {
      {8, 8}, {40, 40}, {72, 72}, {104, 104}, {GetParam().d, 40}, {8, GetParam().d_v}, {104, 72}};
  for (const auto& [d, d_v] : dims) {
    if (d > GetParam().d || d_v > GetParam().d_v) continue;
    for (const Mask& mask : {kNoMask, kCausalBottomRight}) {
      Problem problem = shaped(rows + 9, keys + 37, mask);
      problem.d = d;
      problem.d_v = d_v;
      check.expect_pass(problem);
    }
  }
}

TEST_P(Instance, NegativeAndLargeScales) {
  Checker check = checker();
  for (const double scale : {-0.125, 1.0}) {
    for (const Mask& mask : kPlainMasks) {
      Problem problem = shaped(prime_above(2 * rows), keys + 5, mask);
      problem.scale = scale;
      check.expect_pass(problem);
    }
  }
}

TEST_P(Instance, OtherFills) {
  Checker check = checker();
  for (const Init init :
       {Init::kUniform, Init::kUniformInteger, Init::kNormalInteger, Init::kTrigonometric}) {
    Problem problem = shaped(rows + 7, prime_above(2 * keys), kCausalBottomRight);
    problem.init = init;
    check.expect_pass(problem);
  }
}

// Each block then takes many tiles, and its pipeline wraps around many times.
TEST_P(Instance, FewSms) {
  for (const int sm_count : {1, 3}) {
    options.sm_count = sm_count;
    Checker check = checker();
    check.expect_pass(shaped(prime_above(2 * rows), prime_above(7 * keys), kNoMask));
    check.expect_pass(shaped(prime_above(4 * rows), prime_above(3 * keys), kCausal));
    check.expect_pass(shaped(prime_above(5 * rows), keys + 1, kCausalBottomRight));
    check.expect_pass(shaped(rows + 1, prime_above(4 * keys), {Alignment::kBottomRight, 20, 0}));
  }
}

TEST_P(Instance, SeveralTimesMoreTilesThanSms) {
  options.verify = Verify::kGpu;
  Checker check = checker();
  check.expect_pass(crowded(kNoMask, 3));
  check.expect_pass(crowded(kCausalBottomRight, 3));
}

// A race shows as a change of bits. dQ is left out: the order of its additions is not fixed.
TEST_P(Instance, RerunsGiveTheSameBits) {
  constexpr int kReruns = 40;
  const auto gpu = open_gpu();
  for (const Mask& mask : {kNoMask, kCausal}) {
    Problem problem = crowded(mask, 2);
    problem.h = problem.h_k;
    problem.s *= 2;
    problem.lse = true;
    const CaseScope scope(flags_of(problem, options));
    const bool forward = problem.direction == Direction::kForward;

    Operands operands(problem);
    if (!forward) {
      Problem first = problem;
      first.direction = Direction::kForward;
      Stage stage(*gpu, operands, first.direction, kGuardBytes);
      const Plan plan({fmha_native_backend(), "", 0}, first);
      plan.run(stage.buffers(plan.info().workspace_bytes), gpu->stream());
      for (const Role role : outputs_of(first.direction)) stage.fetch(role);
    }
    Stage stage(*gpu, operands, problem.direction, kGuardBytes);
    const Plan plan({fmha_native_backend(), GetParam().name, 0}, problem);
    const fmha_buffers buffers = stage.buffers(plan.info().workspace_bytes);
    std::map<std::vector<std::uint64_t>, int> outcomes;
    for (int run = 0; run < kReruns; ++run) {
      stage.poison(plan.info().workspace_bytes);
      if (run % 2 == 0) gpu->evict_cache();  // changes who waits for whom
      plan.run(buffers, gpu->stream());
      const std::vector<std::uint64_t> prints = stage.output_fingerprints();
      ++outcomes[{prints.begin() + (forward ? 0 : 1), prints.end()}];
    }
    EXPECT_EQ(outcomes.size(), 1) << "different outcomes in " << kReruns << " runs";
    EXPECT_EQ(stage.damage(), std::nullopt);
  }
}

INSTANTIATE_TEST_SUITE_P(Native, Instance,
                         ::testing::ValuesIn(list_kernels(*fmha_native_backend())),
                         ::testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Instance);  // a build with no GPU code has none

}  // namespace
}  // namespace fmha::testing
