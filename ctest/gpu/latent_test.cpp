// The latent kernels' loaders, rings and splits.
#include <gmock/gmock.h>

#include <climits>
#include <cstring>

#include "family.hpp"
#include "run/plan.hpp"

namespace fmha::testing {
namespace {

std::string latent(const std::string& flags) {
  return "fwd -prec=bf16 -h_k=1 -d=576 -d_v=512 -v_in_k -mask=2 -lse -iperm=0 " + flags;
}

// The second tile has a few rows, and in a cluster its second block none.
TEST_P(Latent, DecodeFromPages) {
  expect_pass(latent("-b=1 -h=44 -s=3 -s_k=270 -page_block_size=16 -init=ramp"));
  expect_pass(latent("-h=8 -s=1:0:2 -s_k=200:5:0 -page_block_size=96 -init_sink -init=nf"));
  expect_pass_on_a_gpu(latent("-b=5 -h=8,128 -s=1,2 -s_k=3000 -page_block_size=0,1,32,64"));
  expect_pass_on_a_gpu(
      latent("-h=64 -s=1:40:2:1 -s_k=9:700:20000:64 -page_block_size=64 -prec=fp16"));
}

// Two of the splits have no keys, and the window hides those of another.
TEST_P(Latent, SplitsCountTheSinkOnce) {
  expect_pass(
      latent("-b=1 -h=5 -s=2 -s_k=190 -d=512 -d_v=456 -num_splits=5 -mask=b:70,0 -init_sink"));
  expect_pass_on_a_gpu(latent("-b=1 -h=128 -s=1 -s_k=40000 -num_splits=0,1,200 -init_sink"));
}

// The cuts between workers pass through long sequences, and by empty ones.
TEST_P(Latent, ARaggedBatchIsSharedOut) {
  const std::string caches = " -kv_prec=auto,fp8";
  expect_pass(
      latent("-h=3 -s=1:0:2:1:1 -s_k=600:9:0:64:330 -page_block_size=16 -init_sink" + caches));
  expect_pass(latent("-h=40 -s=2:2 -s_k=70:400 -mask=b:200,0 -init=sharp -kv_prec=fp8"));
  expect_pass_on_a_gpu(latent(
      "-h=16,128 -s=150x1 -s_k=1:9000:60x130:8x0:80x500 -page_block_size=64 -init=sharp" + caches));
  expect_pass_on_a_gpu(
      latent("-h=64 -h_k=2 -s=5x4 -s_k=3:5000:700:64:2000 -prec=fp16,bf16 -init=ramp" + caches));
}

TEST_P(Latent, EachCacheWithAndWithoutLists) {
  const std::string caches = " -kv_prec=auto,fp8,fp8_ds_mla";
  expect_pass(latent("-b=1 -h=66 -s=2 -s_k=300 -topk=200 -page_block_size=5 -init=ramp" + caches));
  expect_pass(latent("-h=4 -h_k=2 -s=3:1 -s_k=2:150 -topk=0,70 -num_splits=2 -init=nf" + caches));
  expect_pass(
      latent("-b=2 -h=4 -h_k=2 -s=1 -s_k=70 -d=400 -d_v=392 -kv_prec=fp8 -qscale=ph "
             "-prec=fp16 -init=nf"));
  expect_pass_on_a_gpu(
      latent("-b=9 -h=16,128 -s=2 -s_k=2000 -topk=0,500 -page_block_size=64" + caches));
  expect_pass_on_a_gpu(latent("-b=1 -h=128 -s=200 -s_k=230 -topk=130 -init_sink" + caches));
}

// Each is far enough out to fault if it were read.
TEST_P(Latent, AnIndexOutOfRangeIsSkipped) {
  const auto spoil = [](Operands& operands) {
    constexpr std::int32_t kLists[] = {INT_MAX, 3,  INT_MIN, 40, 38, 39, 1'000'000'000, 0,
                                       41,      -1, 1 << 30, -9, 64, 40, -40,           INT_MAX};
    std::memcpy(operands[Role::kIndices].data(), kLists, sizeof kLists);
  };
  expect_pass_after(latent("-b=1 -h=2 -s=2 -s_k=40 -topk=8 -kv_prec=auto,fp8_ds_mla"), spoil);
}

TEST_P(Latent, AVOfItsOwn) {
  expect_pass("fwd -prec=bf16 -b=1 -h=3 -h_k=1 -s=50 -s_k=330 -d=512 -mask=2 -lse -init=ramp");
  expect_pass("fwd -prec=bf16 -h=2 -s=1:9 -s_k=64:70 -d=328 -d_v=400 -page_block_size=32 -init=nf");
  expect_pass_on_a_gpu("fwd -b=2 -h=12 -h_k=2 -s=400 -d=512 -mask=1,b:200,9 -prec=fp16,bf16");
}

TEST_P(Latent, DispatchSendsItOnlyWideHeads) {
  if (take_kernels(problems_of(latent("-h=16")).at(0)).empty()) return;
  const auto chosen = [&](const std::string& flags) -> std::string {
    return Plan({GetParam().backend, "", 0}, problems_of(flags).at(0)).info().kernel;
  };
  using ::testing::EndsWith;
  using ::testing::StartsWith;
  EXPECT_EQ(chosen(latent("-b=128 -h=16 -s=1 -s_k=8k -page_block_size=64")),
            "latent_fwd_bf16_d576v512_64x64");
  EXPECT_THAT(chosen(latent("-h=16 -s=1 -kv_prec=fp8_ds_mla")), EndsWith("_scaled"));
  EXPECT_THAT(chosen(latent("-h=16 -s=1 -kv_prec=fp8")), StartsWith("latent_fwd_e4m3"));
  EXPECT_THAT(chosen("fwd -prec=bf16 -h=16 -h_k=2 -d=512"), EndsWith("128x64_own_values"));
  EXPECT_THAT(chosen("fwd -prec=bf16 -d=128"), StartsWith("hopper_"));
}

}  // namespace
}  // namespace fmha::testing
