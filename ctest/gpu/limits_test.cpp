// Sizes that overflow a grid dimension, a 32-bit offset or a 32-bit counter, on each family.
#include "family.hpp"
#include "operands/device_tensors.hpp"
#include "operands/length_tensors.hpp"
#include "problem/text.hpp"
#include "run/oracle.hpp"
#include "validate/judge.hpp"

namespace fmha::testing {
namespace {

void expect_each_family_passes(std::string_view flags, Verify verify = Verify::kAuto) {
  for (const Problem& problem : problems_of(flags)) {
    RunOptions options = options_for(one_kernel_per_family(problem));
    options.verify = verify;
    Checker(fmha_native_backend(), options).expect_pass(problem);
  }
}

// The last sequence of `whole` is the end of each tensor. All other inputs are zero, so that only
// that one needs a reference.
void expect_last_sequence_right(Device& gpu, const Problem& whole) {
  Problem last = whole;
  last.b = 1;
  if (last.group_mode) last.seqlens_q = last.seqlens_k = {last.s};
  Operands operands(last);
  Oracle oracle(Verify::kEigen);
  oracle.solve(operands);
  oracle.hand_over_forward(operands);

  DeviceTensors on_gpu(gpu, whole);
  auto& tensors = on_gpu.buffers();
  const auto end_of = [&](Role role) {
    return tensors.at(role).contents().last(operands[role].shape().bytes());
  };
  for (const Role role : inputs_of(whole)) {
    gpu.fill(tensors.at(role).contents(), std::byte{0});
    gpu.upload(end_of(role), operands[role].data());
  }
  for (const Role role : lengths_of(whole)) {
    const Tensor lengths = length_tensor(whole, role);
    gpu.upload(on_gpu.buffer_of(role), lengths.data());
    gpu.wait();
  }

  for (const std::string& kernel : one_kernel_per_family(whole)) {
    SCOPED_TRACE(kernel);
    const Plan plan({fmha_native_backend(), kernel, 0}, whole);
    const GuardedBuffer workspace(gpu, plan.info().workspace_bytes);
    for (const Role role : outputs_of(whole)) tensors.at(role).poison_all();
    plan.run(on_gpu.addresses(workspace), gpu.stream());
    for (const Role role : outputs_of(whole)) {
      gpu.download(operands[role].data(), end_of(role));
      const Rule rule{whole.prec, true, std::nullopt};
      EXPECT_EQ(judge(name_of(role), operands[role], oracle.expected(role), rule).message, "");
      EXPECT_EQ(tensors.at(role).breach(), std::nullopt) << name_of(role);
    }
    EXPECT_EQ(workspace.breach(), std::nullopt);
  }
}

class SerialLimits : public NativeTest {
 protected:
  static void expect_offsets_past_2_to_31(Role largest, const std::vector<Problem>& problems) {
    const auto gpu = open_gpu();
    for (const Problem& problem : problems) {
      const std::int64_t elements = shape_of(problem, largest).elements();
      ASSERT_GT(elements - elements / problem.b, std::int64_t{1} << 31);
      const double needed = 1.5 * tensor_bytes(problem);  // with dQ's sums in fp32
      if (needed > static_cast<double>(gpu->free_bytes())) {
        GTEST_SKIP() << "needs " << needed * 0x1p-30 << " GiB of GPU memory";
      }
      const CaseScope scope(to_text(problem.direction) + " with " + name_of(largest) +
                            " that long");
      expect_last_sequence_right(*gpu, problem);
    }
  }
};

TEST_F(SerialLimits, HalfAMillionHeads) {
  expect_each_family_passes("-b=65536 -h=8 -s=4 -d=64 -lse");
}

TEST_F(SerialLimits, MoreHeadsSequencesOrTilesThanAGridsShortAxes) {
  expect_each_family_passes("-b=1 -h=65537 -s=2 -d=8 -lse");
  expect_each_family_passes("-b=65537 -h=1 -s=2 -d=8 -mode=1 -lse");
  // 65,537 tiles of 128: rows forward, and keys backward.
  expect_each_family_passes("fwd -b=1 -h=1 -s=8388736 -s_k=3 -d=8 -mask=2 -lse", Verify::kGpu);
  expect_each_family_passes("bwd -b=1 -h=1 -s=3 -s_k=8388736 -d=8 -mask=b:200,0", Verify::kGpu);
}

TEST_F(SerialLimits, EveryTensorPast2To31Elements) {
  expect_offsets_past_2_to_31(Role::kQ, problems_of("-b=32770 -h=2 -s=256 -iperm=0 -mask=1 -lse"));
}

TEST_F(SerialLimits, PackedRowsPast2To31Elements) {
  std::vector<Problem> problems = problems_of("-b=65538 -h=1 -s=256 -mask=1 -lse");
  for (Problem& problem : problems) {
    problem.group_mode = true;
    problem.seqlens_q = problem.seqlens_k = std::vector(problem.b, problem.s);
  }
  expect_offsets_past_2_to_31(Role::kQ, problems);
}

TEST_F(SerialLimits, BiasAndItsGradientPast2To31Elements) {
  expect_offsets_past_2_to_31(Role::kBias,
                              problems_of("-b=16386 -h=2 -s=256 -d=8 -bias=e:2 -dbias -lse"));
}

// A draw covers 16 scores, so the second head's positions pass 2^32 as well.
TEST_F(SerialLimits, DropoutPast2To32Scores) {
  for (const Verify verify : {Verify::kEigen, Verify::kGpu}) {
    expect_each_family_passes("-b=1 -h=2 -s=200003 -d=8 -mask=t:15,0 -p_drop=0.5 -lse", verify);
  }
}

// A head has 2^32 scores, or 2^32 draws, so a 32-bit counter would give all heads one mask. O
// counts the weights that are kept of 16, and two such counts agree 14% of the time.
TEST_F(SerialLimits, HeadsGetDifferentDropoutMasksPast2To32) {
  const auto gpu = open_gpu();
  for (const Problem& problem : problems_of("fwd -b=2 -h=2 -s=64k,256k -d=8 -mask=t:15,0 -lse "
                                            "-p_drop=0.5 -init-style=0 -init-style-v=1")) {
    Operands operands(problem);
    for (const std::string& kernel : one_kernel_per_family(problem)) {
      const CaseScope scope(flags_of(problem, options_for({kernel})));
      run_once(*gpu, {fmha_native_backend(), kernel, 0}, operands, problem);
      std::vector<float> o(operands[Role::kO].shape().elements());
      operands[Role::kO].read_rows(0, o);
      for (std::int64_t other = 1; other < problem.b * problem.h; ++other) {
        double alike = 0;
        for (std::int64_t row = 0; row < problem.s; ++row) {
          alike += o[row * problem.d] == o[(other * problem.s + row) * problem.d] ? 1 : 0;
        }
        EXPECT_NEAR(alike / static_cast<double>(problem.s), 0.14, 0.02) << "head " << other;
      }
    }
  }
}

TEST_F(SerialLimits, ProblemLargerThanTheGpuIsRefused) {
  const Result result = Checker(fmha_native_backend()).run({.b = 1 << 20, .mask = {}});
  EXPECT_EQ(result.status, Status::kInvalid) << result.message;
  EXPECT_TRUE(result.out_of_memory);
}

}  // namespace
}  // namespace fmha::testing
