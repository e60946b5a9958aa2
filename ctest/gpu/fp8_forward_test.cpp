// What is special to Hopper's 8-bit forward. Its instances also take the tests of every instance.
#include <gmock/gmock.h>

#include "family.hpp"

namespace fmha::testing {
namespace {

class Fp8Forward : public FamilyTest {};

// No two scales are alike, so that one in another's place shows. The last ranges saturate.
TEST_P(Fp8Forward, Scales) {
  const std::string shape = "fwd -prec=fp8,bf8,fp8bf16 -b=1 -h=2 -s=70 -s_k=233 -lse ";
  expect_pass(shape + "-d=64,128,256 -range_q=7 -range_k=19 -range_v=53 -range_o=3");
  expect_pass(shape + "-squant=0");
  expect_pass(shape + "-range_q=1 -range_k=2 -range_v=1.5 -range_o=0.1");
}

TEST_P(Fp8Forward, RangesOfTheWeights) {
  expect_pass(
      "fwd -prec=fp8bf16,bf8 -b=1 -h=1 -s=70 -s_k=700 -range_p=1,3.3,20,70,1000 -init=nf,sharp "
      "-lse");
}

TEST_P(Fp8Forward, HardInputs) {
  expect_pass(
      "fwd -prec=fp8bf16,bf8 -b=1 -h=1 -s=203 -s_k=500 -d=64,128,256 -mask=2 -lse "
      "-init=sharp,outliers,low,high,ramp");
}

// The padding holds NaN. Columns start on 16 bytes only in some of these.
TEST_P(Fp8Forward, VByColumnsOfAnyLength) {
  const std::string flags = "fwd -prec=fp8bf16 -h=2 -d=48,128,256 -vlayout=c ";
  expect_pass(flags + "-b=2 -s=9 -s_k=1,71,288");
  expect_pass(flags + "-b=2 -s=9 -s_k=304 -kv_eff_lens=299,17");
  expect_pass(flags + "-s=9:0:40:3 -s_k=71:5:0:300");
  expect_pass(flags + "-b=1 -s=9 -s_k=71 -q_eff_lens=0");
}

// Only the keys that some query sees are copied.
TEST_P(Fp8Forward, AWindowFarIntoTheKeys) {
  expect_pass(
      "fwd -prec=fp8 -b=2 -h=4 -h_k=2 -s=200 -s_k=3001 -d=64,128,256 -mask=b:300,0 "
      "-vlayout=r,c -lse");
}

// Offsets rise and fall again under `ramp` and `sharp`, and rows start late under the window.
TEST_P(Fp8Forward, LevelledWeights) {
  const std::string flags = "fwd -prec=fp8bf16,bf8 -b=1 -h=1 -s=200 -num_splits=1 -lse ";
  expect_pass(flags + "-s_k=6500 -d=64,128,256 -init=nf,ramp,sharp,uf");
  expect_pass(flags + "-s_k=2112,2400 -mask=0,b:2200,0");
}

TEST_P(Fp8Forward, LongRows) {
  expect_pass("fwd -prec=fp8bf16 -b=1 -h=1 -s=16 -s_k=131072 -num_splits=0,1 -init=nf,uf -lse");
}

// So few tiles are otherwise split, and their partial results take room in the workspace.
TEST_P(Fp8Forward, OneSplitCutsNoTile) {
  const std::string flags = "fwd -prec=fp8,fp16 -b=1 -h=1 -s=128 -s_k=12288 -num_splits=1";
  for (Problem problem : problems_of(flags)) {
    for (const std::string& kernel : kernels_for(GetParam(), problem)) {
      const bool in_place = kernel.find("paged") != std::string::npos;
      const std::uint64_t copy_of_v =
          problem.prec == Precision::kFp8 && !in_place ? 12288 * 128 : 0;
      const auto workspace_bytes = [&](int splits) {
        problem.num_splits = splits;
        return Plan({GetParam().backend, kernel, 0}, problem).info().workspace_bytes;
      };
      constexpr std::uint64_t kCounters = 1024;  // with their alignment
      const bool has_splits = !kernel.ends_with("_sliding");
      EXPECT_EQ(workspace_bytes(0) > copy_of_v + kCounters, has_splits) << kernel;
      EXPECT_GE(workspace_bytes(1), copy_of_v) << kernel;
      EXPECT_LE(workspace_bytes(1), copy_of_v + kCounters) << kernel;
    }
  }
  expect_pass(flags);
}

INSTANTIATE_TEST_SUITE_P(Native, Fp8Forward,
                         ::testing::Values(Family{fmha_native_backend(), "hopper"}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace fmha::testing
