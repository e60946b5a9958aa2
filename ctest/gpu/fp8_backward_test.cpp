// Backward with 8-bit inputs on each family, and forward on the kernels that widen them.
#include "family.hpp"

namespace fmha::testing {
namespace {

TEST_P(Fp8Backward, EachPrecisionAndHeadDim) {
  expect_pass("bwd -prec=fp8,bf8,fp8bf16 -b=1 -h=1 -s=70 -s_k=133 -d=128,192 -d_v=128");
}

TEST_P(Fp8Backward, PaddedHeadDims) {
  expect_pass("bwd -prec=fp8 -b=2 -h=1 -s=35 -d=8,72 -d_v=40 -iperm=0");
  expect_pass_on_a_gpu("bwd -prec=fp8,fp8bf16 -b=2 -h=2 -s=135 -d=80,144,256 -d_v=48,112 -operm=0");
}

// No two scales are alike, so that one in another's place shows. The last ranges saturate.
TEST_P(Fp8Backward, Scales) {
  const std::string shape = "bwd -prec=fp8,fp8bf16 -b=1 -h=1 -s=40 -s_k=65 -d=128,192 -d_v=128 ";
  expect_pass(shape + "-range_q=7 -range_k=19 -range_v=53 -range_o=3");
  expect_pass_on_a_gpu(shape + "-squant=0");
  expect_pass_on_a_gpu(shape + "-range_q=1 -range_k=2 -range_v=1.5");
}

TEST_P(Fp8Backward, MasksAndGroupsOfHeads) {
  expect_pass("bwd -prec=bf8 -b=1 -h=2 -h_k=1 -s=90 -s_k=50 -d=64 -mask=2,t:9,3");
  expect_pass_on_a_gpu(
      "bwd -prec=fp8,bf8 -b=2 -h=6 -h_k=2 -s=449 -s_k=321 -d=128,192 -d_v=128 "
      "-mask=1,2,b:70,11");
}

TEST_P(Fp8Backward, Sequences) {
  expect_pass("bwd -prec=fp8 -h=1 -s=0:33:5 -s_k=4:70:0 -d=64 -mask=2");
  expect_pass_on_a_gpu(
      "bwd -prec=fp8,fp8bf16 -h=4 -h_k=2 -s=300:0:1:129 -s_k=257:9:400:0 -d=128,192 -d_v=128 "
      "-mask=0,2 -iperm=0,1");
}

// Hopper's 8-bit accumulator would stop growing long before these sums of positive terms end.
// With so few heads the tiles are also cut into parts.
TEST_P(Fp8Backward, LongSums) {
  expect_pass_on_a_gpu(
      "bwd -prec=fp8bf16 -b=1 -h=2 -h_k=1 -s=12000 -s_k=130 -d=128,192 -d_v=128 -init=uf,nf");
  expect_pass_on_a_gpu("bwd -prec=fp8bf16 -b=1 -h=1 -s=130 -s_k=12000 -d=128,192 -d_v=128");
}

TEST_P(Fp8Backward, HardInputs) {
  expect_pass_on_a_gpu(
      "bwd -prec=fp8,bf8 -b=1 -h=1 -s=203 -d=128,192 -d_v=128 -mask=1 "
      "-init=sharp,outliers,low,high,ramp");
}

TEST_P(Fp8Backward, Features) {
  const std::string shape = "bwd -prec=fp8 -b=1 -h=2 -s=37 -s_k=67 -d=64 ";
  expect_pass(shape + "-bias=e -dbias=1 -p_drop=0.2 -vlayout=c");
  expect_pass(shape + "-bias=a -logits_soft_cap=2 -deterministic=1");
  expect_pass(shape + "-scale=-0.1 -mask=1");
}

TEST_P(WidenedForward, EachPrecisionAndLayoutOfV) {
  expect_pass(
      "fwd -prec=fp8,bf8,fp8bf16 -b=2 -h=1 -s=67 -s_k=71 -d=56 -d_v=24 -vlayout=r,c -lse=1");
  expect_pass("fwd -prec=fp8 -h=2 -h_k=1 -s=0:33:5 -s_k=4:70:0 -d=72,200 -mask=2 -operm=0");
}

TEST_P(WidenedForward, ScalesAndSaturation) {
  const std::string shape = "fwd -prec=fp8,bf8 -b=1 -h=1 -s=40 -s_k=65 -d=64 ";
  expect_pass(shape + "-range_q=7 -range_k=19 -range_v=53 -range_o=3,0.2");
  expect_pass(shape + "-squant=0");
}

TEST_P(WidenedForward, Features) {
  const std::string shape = "fwd -prec=fp8 -b=1 -h=2 -s=37 -s_k=67 -d=64 ";
  expect_pass(shape + "-bias=e -p_drop=0.2");
  expect_pass(shape + "-bias=a -logits_soft_cap=2 -scale=-0.1");
}

}  // namespace
}  // namespace fmha::testing
