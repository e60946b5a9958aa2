// The kinds of fault that have been reported against other attention kernels. Each test starts with
// the reported problem and goes on to its neighbours. Those of size are in limits_test.cpp.
#include <gmock/gmock.h>

#include <cmath>

#include "family.hpp"

namespace fmha::testing {
namespace {

using ::testing::Each;

std::vector<float> row_of(const Tensor& tensor, std::int64_t batch, std::int64_t head,
                          std::int64_t row) {
  const Shape& shape = tensor.shape();
  std::vector<float> values(shape.columns);
  tensor.read_rows((batch * shape.heads + head) * shape.rows + row, values);
  return values;
}

// The queries of a sequence that see a key, and the keys that a query sees, by brute force.
struct Sight {
  Sight(const Mask& mask, const Sequence& sequence)
      : queries(sequence.queries), keys(sequence.keys) {
    const bool top_left = mask.alignment == Alignment::kTopLeft;
    const std::int64_t shift = top_left ? 0 : sequence.keys - sequence.queries;
    for (std::int64_t i = 0; i < sequence.queries; ++i) {
      for (std::int64_t j = 0; j < sequence.keys; ++j) {
        if (mask.left >= 0 && j < i + shift - mask.left) continue;
        if (mask.right >= 0 && j > i + shift + mask.right) continue;
        queries[i] = keys[j] = true;
      }
    }
  }

  std::vector<bool> queries, keys;
};

void expect_unseen_rows_exact(const Operands& operands) {
  const Problem& p = operands.problem();
  std::vector<Sequence> sequences = sequences_of(p);
  if (sequences.empty()) sequences = {{p.b - 1, 0, p.s, 0, p.s_k}};
  int compared = 0;
  for (const Sequence& sequence : sequences) {
    const Sight sight(p.mask, sequence);
    const auto expect = [&](Role role, const std::vector<bool>& seen, std::int64_t first,
                            float wanted) {
      for (std::int64_t head = 0; head < operands[role].shape().heads; ++head) {
        for (std::int64_t i = 0; i < std::ssize(seen); ++i) {
          if (seen[i]) continue;
          ++compared;
          ASSERT_THAT(row_of(operands[role], sequence.batch, head, first + i), Each(wanted))
              << name_of(role) << ", head " << head << ", row " << first + i;
        }
      }
    };
    if (p.direction == Direction::kForward) {
      expect(Role::kO, sight.queries, sequence.first_query, 0);
      expect(Role::kLse, sight.queries, sequence.first_query, -INFINITY);
    } else {
      expect(Role::kDq, sight.queries, sequence.first_query, 0);
      expect(Role::kDk, sight.keys, sequence.first_key, 0);
      expect(Role::kDv, sight.keys, sequence.first_key, 0);
    }
  }
  EXPECT_GT(compared, 0) << "everything is seen";
}

void expect_the_key_takes_all(const Operands& operands) {
  const bool forward = operands.problem().direction == Direction::kForward;
  EXPECT_EQ(row_of(operands[forward ? Role::kO : Role::kDv], 0, 0, 0),
            row_of(operands[forward ? Role::kV : Role::kDo], 0, 0, 0));
}

// A padding key scores 0, and exp(0 - LSE) is then past fp32.
TEST_P(ReportedFault, PaddingScoresDoNotOverflowUnderAVeryNegativeLse) {
  expect_pass("bwd -b=1 -h=1 -s=704,64 -d=64 -prec=bf16 -init=low");
  expect_pass("bwd -b=1 -h=1 -s=1 -s_k=128 -d=64 -prec=bf16 -init=low");
  expect_pass("-b=1 -h=1 -s=67 -s_k=131 -d=64,128,256 -mask=2 -init=low,high -lse");
  expect_pass("bwd -h=2 -h_k=1 -s=33:70 -s_k=129:5 -d=40 -mask=0,t:9,3 -prec=bf16 -init=low");
  expect_pass("bwd -b=1 -h=1 -s=70 -d=64 -bias=e,a -p_drop=0.2 -deterministic -init=low");
}

// Hidden keys would then outweigh the visible ones.
TEST_P(ReportedFault, NoFiniteNumberStandsInForMinusInfinity) {
  expect_pass("fwd -h=16 -h_k=1 -s=1 -s_k=64 -prec=bf16 -init=low:60000");
  expect_pass("-b=1 -h=1 -s=70 -s_k=131 -d=64,256 -mask=b:20,0 -init=low:60000 -lse");
  expect_pass("fwd -h=1 -s=3:70 -s_k=65:9 -d=64 -mask=1 -prec=bf16 -init=low:1000000 -lse");
  expect_pass("-b=1 -h=1 -s=140 -s_k=300 -d=64 -bias=e -dbias -init=masked-bias -lse");
}

TEST_P(ReportedFault, RowsThatSeeNothingAreZeroWithAnLseOfMinusInfinity) {
  expect_pass_on_a_gpu("-s=900 -s_k=258 -mask=2 -lse=1");
  for (const char* flags : {"-b=1 -h=1 -s=900 -s_k=258 -mask=2 -d=64 -lse", "-s=33 -s_k=0 -lse",
                            "-b=1 -h=1 -s=270 -s_k=5 -mask=t:3,0 -d=128,256 -prec=bf16 -lse",
                            "-b=1 -h=2 -s=140 -s_k=9 -mask=2 -d=64 -bias=e,a -p_drop=0.2 -lse"}) {
    expect_pass(flags);
    inspect_outputs(flags, expect_unseen_rows_exact);
  }
}

TEST_P(ReportedFault, EmptySequencesNeitherHangNorLeaveGradientsUnwritten) {
  expect_pass_on_a_gpu("bwd -h=4 -h_k=1 -d=256 -s=0:1208:840:0 -s_k=2538:1742:840:3072");
  for (const char* flags :
       {"-h=2 -h_k=1 -d=64,256 -s=0:70:33:0:9 -s_k=140:90:33:65:0 -mask=1 -lse",
        "bwd -h=2 -h_k=1 -d=128 -s=0:0:140:0 -s_k=0:130:200:3 -mask=b:9,0 -deterministic=0,1",
        "-h=1 -d=64 -s=70 -s_k=140 -q_eff_lens=0,70,5 -kv_eff_lens=140,0,77 -prec=bf16 -lse"}) {
    expect_pass(flags);
    inspect_outputs(flags, expect_unseen_rows_exact);
  }
}

// Its weight is 1 whatever the score, so dQ and dK are 0 but for rounding.
TEST_P(ReportedFault, ASingleKeyTakesAllTheWeight) {
  const char* const flags = "-b=1 -h=1 -s=1 -d=16,128,256 -init=sharp";
  expect_pass(flags);
  inspect_outputs(flags, expect_the_key_takes_all);
  expect_pass("-b=1 -h=2 -h_k=1 -s=140 -s_k=1 -d=64 -prec=bf16 -init=sharp -lse");
  expect_pass("-b=1 -h=1 -s=140 -mask=t:0,0 -d=64 -init=sharp -lse");
}

// A write past d lands on the next row or head, or in the guard band.
TEST_P(ReportedFault, HeadDimsThatPadWriteNothingPastTheirEnd) {
  expect_pass_on_a_gpu("bwd -h=8 -s=512 -d=72,104 -mode=1");
  expect_pass("-h=2 -h_k=1 -s=70:9 -d=8,72,104,136,248 -iperm=0 -operm=0 -lse");
  expect_pass("-b=1 -h=2 -s=70 -d=24,104,200 -d_v=56 -prec=bf16 -lse");
  expect_pass("-b=1 -h=2 -s=70 -d=56 -d_v=104,200 -iperm=0 -lse");
}

// The sum of a reach and a row, a shift or a tile would wrap around.
TEST_P(ReportedFault, AWindowWiderThanAnIntsHeadroomHasNoLimit) {
  expect_pass_on_a_gpu("-s=300 -s_k=100 -mask=t:5,2147483647");
  expect_pass(
      "-b=1 -h=1 -d=64 -s=300 -s_k=100 -lse -mask=t:5,2147483647,b:2147483647,5,t:2147483600,0,"
      "xb:2147483647");
  expect_pass("-h=1 -d=64 -s=9:140 -s_k=140:9 -lse -mask=b:5,2147483647,b:2147483647,5");
}

TEST_P(ReportedFault, AGqaRatioNeedNotBeAPowerOfTwo) {
  expect_pass_on_a_gpu("-h=28 -h_k=4 -s=1 -s_k=256");
  expect_pass("fwd -h=28 -h_k=4 -s=1 -s_k=256 -page_block_size=16");
  expect_pass("-b=1 -h=14 -h_k=2 -s=1 -s_k=70 -d=64 -iperm=0,1 -lse");
  expect_pass("-b=1 -h=3,5,13 -h_k=1 -s=40 -s_k=70 -d=64 -mask=2 -prec=bf16 -lse");
  expect_pass("-h=7 -h_k=1 -s=3:40 -d=64 -bias=a -deterministic -lse");
}

// The harness fills what lies past the lengths with NaN, and 0 times NaN is NaN.
TEST_P(ReportedFault, NanPastTheLengthsChangesNothing) {
  expect_pass("fwd -b=4 -s=1 -s_k=128 -kv_eff_lens=32,64,96,48 -d=64");
  expect_pass("fwd -b=2 -h=2 -s=1 -s_k=128 -kv_eff_lens=33,95 -d=64 -page_block_size=32");
  expect_pass("-h=1 -s=70 -s_k=140 -q_eff_lens=1,69 -kv_eff_lens=129,1 -d=64,128,256 -lse");
  expect_pass("-h=2 -s=9:70 -s_qpad=16:72 -s_kpad=130:71 -d=64 -bias=n,e:1 -prec=bf16 -lse");
}

// Rows of V that are 71 elements apart are not aligned for a wide copy.
TEST_P(ReportedFault, VByColumnsTakesALengthThatIsNotPadded) {
  expect_pass("fwd -d=32 -s=1 -s_k=64 -s_knew=7 -vlayout=c -b=8");
  expect_pass("fwd -d=32 -s=1 -s_k=71 -s_knew=0,7 -vlayout=c -b=2 -h=2");
  expect_pass("-b=2 -h=1 -d=32 -s=9 -s_k=71 -s_kpad=75 -kv_eff_lens=71,64 -vlayout=c -lse");
}

TEST_P(ReportedFault, FlopsCountOnlyWhatTheMaskShows) {
  const char* const flags = "fwd -b=1 -h=1 -s=32768 -d=8 -mask=b:1023,0";
  EXPECT_EQ(flop_count(problems_of(flags).at(0)), 33'030'656.0 * 2 * (8 + 8));
  expect_pass_on_a_gpu(flags);
  expect_pass("fwd -b=1 -h=1 -s=1100 -d=8 -mask=b:63,0");
}

}  // namespace
}  // namespace fmha::testing
