// Wide heads, V in K and lists of keys, on the kernels that take them all.
#include <gmock/gmock.h>

#include <climits>
#include <cstring>

#include "family.hpp"

namespace fmha::testing {
namespace {

constexpr const char* kLatent = "-prec=bf16 -h_k=1 -d=576 -d_v=512 -v_in_k -mask=2 -lse ";

TEST_P(Sliced, HeadDimsUpToTheWidest) {
  expect_pass("-b=1 -h=2 -h_k=1 -s=9 -s_k=40 -d=576 -d_v=512 -mask=2 -prec=bf16 -lse");
  expect_pass("-h=1 -s=5:0:9 -s_k=20:3:0 -d=264 -d_v=136 -vlayout=c -iperm=0");
  expect_pass_on_a_gpu("-b=1 -h=4 -h_k=2 -s=700 -d=320,512 -prec=fp16,bf16 -mask=0,1,b:200,9");
}

// Those have no feature to test for. The second has more keys than an emulator's L2 stands for.
TEST_P(Sliced, WholeTilesOfScores) {
  expect_pass("bwd -b=1 -h=2 -h_k=1 -s=70 -s_k=200 -d=72 -d_v=8 -mask=2 -prec=bf16");
  expect_pass("bwd -b=1 -h=16 -h_k=1 -s=2 -s_k=4000 -d=136 -d_v=8 -topk=130 -prec=bf16");
}

// V ends within a panel, and a part of dK's columns has no dV.
TEST_P(Sliced, VInK) {
  expect_pass("-b=1 -h=3 -h_k=1 -s=50 -s_k=70 -d=136 -d_v=40 -v_in_k -mask=b:30,2 -p_drop=0.2");
  expect_pass("-b=1 -h=2 -s=9 -s_k=40 -d=32 -v_in_k -prec=fp8bf16");
  expect_pass_on_a_gpu(std::string(kLatent) + "-b=2 -h=16,128 -s=37 -s_k=900");
}

TEST_P(Sliced, ListsUnderEachFeature) {
  const std::string flags = "-h=6 -h_k=2 -s=3 -s_k=90 -d=24 -topk=37 -lse ";
  expect_pass(flags + "-b=1 -v_in_k -sink_grad -mask=b:60,0,4 -init=mixed -prec=bf16");
  expect_pass(flags + "-b=1 -bias=e -dbias -logits_soft_cap=3 -p_drop=0.3 -mask=blocks:4:0.6");
  expect_pass(flags + "-q_eff_lens=1,0 -kv_eff_lens=45,9 -bias=a -mask=near:9:5 -prec=fp8");
  expect_pass_on_a_gpu(std::string(kLatent) + "-b=2 -h=8,128 -s=70 -s_k=3000 -topk=300 -sink_grad");
}

// The check reruns these for the same bits. A query's heads fill more than a tile.
TEST_P(Sliced, ScatteredSumsKeepTheirOrder) {
  expect_pass("bwd -b=1 -h=130 -h_k=1 -s=2 -s_k=9 -d=8 -topk=8 -deterministic -prec=bf16");
  expect_pass_on_a_gpu("bwd " + std::string(kLatent) +
                       "-b=1 -h=64 -s=600 -s_k=700 -topk=256 -deterministic");
  expect_pass_on_a_gpu("bwd -b=2 -h=8 -h_k=1 -s=2500 -d=264 -mask=1 -deterministic");
}

TEST_P(Sliced, DecodeFromEachCache) {
  const std::string flags = "fwd " + std::string(kLatent) + "-page_block_size=5 ";
  expect_pass(flags + "-b=1 -h=18 -s=1 -s_k=70 -kv_prec=auto,fp8_ds_mla -num_splits=2");
  expect_pass(flags + "-b=1 -h=2 -s=2 -s_k=70 -kv_prec=fp8_ds_mla -topk=33 -batch_invariant");
  expect_pass(
      "fwd -b=2 -h=2 -h_k=1 -s=2 -s_k=50 -d=72 -d_v=64 -v_in_k -kv_prec=fp8 -qscale=kvbs "
      "-page_block_size=8 -s_knew=2 -rotary_dim=8 -topk=0,9 -num_splits=17");
  expect_pass_on_a_gpu(flags + "-b=9 -h=16,128 -s=2 -s_k=2000 -kv_prec=auto,fp8,fp8_ds_mla " +
                       "-topk=0,500");
}

// Each tile has room for all the keys' records, so on one SM a round holds only a few tiles.
TEST_P(Sliced, GradientsAddUpOverRounds) {
  const auto expect_rounds = [&](const std::string& flags) {
    const Problem problem = problems_of("bwd -d=8 -mask=1 -prec=bf16 " + flags).at(0);
    for (const std::string& kernel : take_kernels(problem)) {
      if (kernel.empty() && !problem.v_in_k) continue;  // dispatch would take another family
      RunOptions options = options_for({kernel});
      options.sm_count = 1;
      Checker check(GetParam().backend, options);
      const Result result = check.run(problem);
      check.expect_judged_right(result);
      EXPECT_THAT(result.report, ::testing::ContainsRegex("rounds of P and dS: [2-9]"));
    }
  };
  expect_rounds("-b=1 -h=3 -h_k=1 -s=50 -s_k=8200 -v_in_k -deterministic");
  // Runs end within heads.
  expect_rounds("-h=1 -s=130:260:260 -s_k=2000:90:80 -deterministic");
  // Heads are short enough to store their dK and dV, and one passes the end of its round.
  expect_rounds("-h=1 -s=20:200:200:130:0 -s_k=2000:70:60:50:9");
}

// On one SM an item has several records. Or it has several blocks of a list, and the query's rows
// stay in shared memory after the first.
TEST_P(Sliced, ItemsOfSeveralPieces) {
  for (const std::string flags : {"-h=2 -s=390 -d=8 -mask=2", "-h=2 -s=1 -s_k=600 -d=8 -topk=520",
                                  "-h=66 -h_k=1 -s=4 -s_k=400 -d=16 -d_v=8 -v_in_k -topk=260"}) {
    const Problem problem = problems_of("bwd -b=1 -prec=bf16 " + flags).at(0);
    for (const std::string& kernel : take_kernels(problem)) {
      RunOptions options = options_for({kernel});
      options.sm_count = 1;
      Checker(GetParam().backend, options).expect_pass(problem);
    }
  }
  expect_pass_on_a_gpu("bwd " + std::string(kLatent) + "-b=1 -h=128 -s=199 -s_k=32768 -topk=1024");
}

// Each is far enough out to fault if it were read.
TEST_P(Sliced, AnIndexOutOfRangeIsSkipped) {
  expect_pass_after("-b=1 -h=2 -h_k=1 -s=2 -s_k=40 -d=16 -topk=8 -lse", [](Operands& operands) {
    constexpr std::int32_t kLists[] = {INT_MAX, 3,  INT_MIN, 40, 39, -2, 1'000'000'000, 0,
                                       41,      -1, 1 << 30, -9, 64, 40, -40,           INT_MAX};
    std::memcpy(operands[Role::kIndices].data(), kLists, sizeof kLists);
  });
}

}  // namespace
}  // namespace fmha::testing
