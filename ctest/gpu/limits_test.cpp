// Sizes that overflow a grid dimension or a 32-bit offset.
#include <map>

#include "run/oracle.hpp"
#include "run/plan.hpp"
#include "run/stage.hpp"
#include "support.hpp"
#include "tensors/guarded_buffer.hpp"
#include "validate/judge.hpp"

namespace fmha::testing {
namespace {

// All inputs are zero but those of the last batch entry, so that only that
// entry needs a reference.
void expect_last_entry_right(Device& gpu, const Problem& whole) {
  Problem entry = whole;
  entry.b = 1;
  Operands operands(entry);
  Oracle oracle(Verify::kEigen);
  oracle.solve(operands);
  oracle.hand_over_forward(operands);

  std::map<Role, GuardedBuffer> tensors;
  for (const Role role : roles_of(whole)) {
    tensors.try_emplace(role, gpu, shape_of(whole, role).bytes());
  }
  const auto last_entry = [&](Role role) {
    return tensors.at(role).contents().last(operands[role].shape().bytes());
  };
  for (const Role role : inputs_of(whole)) {
    gpu.fill(tensors.at(role).contents(), std::byte{0});
    gpu.upload(last_entry(role), operands[role].data());
  }

  const Plan plan({fmha_native_backend(), "", 0}, whole);
  const GuardedBuffer workspace(gpu, plan.info().workspace_bytes);
  plan.run(buffers_of(tensors, workspace), gpu.stream());

  for (const Role role : outputs_of(whole)) {
    gpu.download(operands[role].data(), last_entry(role));
    const Rule rule{whole.prec, true, std::nullopt};
    EXPECT_EQ(judge(name_of(role), operands[role], oracle.expected(role), rule).message, "");
    EXPECT_EQ(tensors.at(role).breach(), std::nullopt) << name_of(role);
  }
  EXPECT_EQ(workspace.breach(), std::nullopt);
}

using Limits = NativeTest;

TEST_F(Limits, HalfAMillionHeads) {
  Checker check(fmha_native_backend());
  for (const Direction direction : kDirections) {
    check.expect_pass(
        {.direction = direction, .b = 65536, .s = 4, .s_k = 4, .d = 64, .d_v = 64, .mask = {}});
  }
}

TEST_F(Limits, EveryTensorPast2To31Elements) {
  const auto gpu = open_gpu();
  for (const Direction direction : kDirections) {
    const Problem problem{.direction = direction,
                          .b = 32770,
                          .h = 2,
                          .h_k = 2,
                          .s = 256,
                          .s_k = 256,
                          .iperm = Layout::kBshd,
                          .mask = kCausal,
                          .lse = true};
    const Shape q = shape_of(problem, Role::kQ);
    ASSERT_GT((q.batch - 1) * q.strides().batch, std::int64_t{1} << 31);
    const double needed = 1.3 * tensor_bytes(problem);  // with dQ's sums in fp32
    if (needed > static_cast<double>(gpu->free_bytes())) {
      GTEST_SKIP() << "needs " << needed * 0x1p-30 << " GiB of GPU memory";
    }
    const CaseScope scope(flags_of(problem, {}));
    expect_last_entry_right(*gpu, problem);
  }
}

// A draw covers 16 scores, so the second head's positions pass 2^32 as well.
TEST_F(Limits, DropoutPast2To32Scores) {
  for (const Verify verify : {Verify::kEigen, Verify::kGpu}) {
    RunOptions options = quick_options();
    options.verify = verify;
    Checker check(fmha_native_backend(), options);
    for (const Direction direction : kDirections) {
      check.expect_pass({.direction = direction,
                         .b = 1,
                         .h = 2,
                         .h_k = 2,
                         .s = 200'003,
                         .s_k = 200'003,
                         .d = 8,
                         .d_v = 8,
                         .mask = {Alignment::kTopLeft, 15, 0},
                         .p_drop = 0.5});
    }
  }
}

TEST_F(Limits, ProblemLargerThanTheGpuIsRefused) {
  const Result result = Checker(fmha_native_backend()).run({.b = 1 << 20, .mask = {}});
  EXPECT_EQ(result.status, Status::kInvalid) << result.message;
  EXPECT_TRUE(result.out_of_memory);
}

}  // namespace
}  // namespace fmha::testing
