// Inputs that models produce and no -init does: padding under a huge mask, a scaled loss,
// subnormals, and one key that takes most of the attention.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "family.hpp"

namespace fmha::testing {
namespace {

constexpr float kLowestBf16 = -0x1.fep127F;

// Replaces each value by change(row within its head, column, value).
template <class Change>
void edit(Tensor& tensor, Change change) {
  for_each_row(tensor.shape(), [&](std::int64_t row, std::span<float> values) {
    tensor.read_rows(row, values);
    for (std::int64_t column = 0; column < std::ssize(values); ++column) {
      values[column] = change(row % tensor.shape().rows, column, values[column]);
    }
    tensor.write_rows(row, values);
  });
}

void multiply(Tensor& tensor, float factor) {
  edit(tensor, [&](auto, auto, float value) { return value * factor; });
}

// A causal mask as Transformers makes it, for a batch whose first 40 tokens are padding.
FamilyTest::Edit left_padding(float hidden) {
  return [hidden](Operands& operands) {
    edit(operands[Role::kBias],
         [&](auto query, auto key, float) { return key <= query && key >= 40 ? 0 : hidden; });
  };
}

std::vector<double> column_sums(const Tensor& tensor) {
  std::vector<double> sums(tensor.shape().columns);
  std::vector<float> values(sums.size());
  for (std::int64_t row = 0; row < tensor.shape().total_rows(); ++row) {
    tensor.read_rows(row, values);
    std::ranges::transform(sums, values, sums.begin(), std::plus());
  }
  return sums;
}

double mean_of(const Tensor& tensor) {
  const std::vector<double> sums = column_sums(tensor);
  return std::accumulate(sums.begin(), sums.end(), 0.0) /
         static_cast<double>(tensor.shape().elements());
}

// Where each row's probabilities add up to 1, the rows of dV add up to those of dO.
void expect_probabilities_add_up(const Operands& operands) {
  if (operands.problem().direction == Direction::kForward) return;
  const double rounding = 0.04 * std::sqrt(operands[Role::kDo].shape().total_rows());
  EXPECT_THAT(
      column_sums(operands[Role::kDv]),
      ::testing::Pointwise(::testing::DoubleNear(rounding), column_sums(operands[Role::kDo])));
}

TEST_P(RealInputs, PaddingUnderAHugeMaskStillGetsASoftmax) {
  const std::string flags = "-b=1 -h=2 -h_k=1 -s=150 -bias=e -lse -prec=";
  for (const float hidden : {kLowestBf16, -1e30F, -1e9F, -1e8F, -1e6F}) {
    expect_pass_after(flags + "bf16 -d=64", left_padding(hidden), expect_probabilities_add_up);
  }
  expect_pass_after(flags + "fp16 -d=64", left_padding(-65504), expect_probabilities_add_up);
  for (const char* more : {"bf16 -d=128,256", "bf16 -d=40 -s_k=152 -dbias -mask=b:70,5",
                           "bf16 -d=64 -logits_soft_cap=3 -scale=-0.3", "bf16 -d=64 -init=sharp"}) {
    for (const float hidden : {kLowestBf16, -1e9F}) {
      expect_pass_after(flags + more, left_padding(hidden), expect_probabilities_add_up);
    }
  }
  expect_pass_after(flags + "bf16,fp8bf16 -d=64 -p_drop=0.2", left_padding(kLowestBf16));
}

// The parts have equal LSEs in fp32, and not equal shares.
TEST_P(RealInputs, SplitsOfAMaskedRowWeighAsMuchAsTheirKeys) {
  expect_pass_after("fwd -b=1 -h=1 -s=5 -s_k=700 -d=64 -bias=e -prec=bf16 -num_splits=0,2,5 -lse",
                    left_padding(kLowestBf16));
  expect_pass_after("fwd -b=1 -h=1 -s=70 -s_k=5000 -d=64 -bias=e -prec=bf16 -lse",
                    left_padding(kLowestBf16));
}

TEST_P(RealInputs, PaddingWithoutALossGetsNoGradient) {
  expect_pass_after(
      "bwd -b=1 -h=2 -s=150 -d=64 -bias=e -dbias=0,1 -prec=bf16",
      [](Operands& operands) {
        left_padding(-1e9F)(operands);
        edit(operands[Role::kDo], [](auto row, auto, float value) { return row < 37 ? 0 : value; });
      },
      expect_probabilities_add_up);
}

TEST_P(RealInputs, ProbabilitiesAddUpAtScoresOfMillions) {
  inspect_outputs("bwd -b=1 -h=2 -s=150 -d=64,128 -prec=bf16 -mask=0,1 -scale=3e5,-3e7",
                  expect_probabilities_add_up);
  inspect_outputs("bwd -b=1 -h=1 -s=150 -d=64 -prec=bf16 -init=low:1e6",
                  expect_probabilities_add_up);
}

// Each sink is as far out as the padding's scores, so it takes a share of just those rows.
TEST_P(RealInputs, ASinkCountsOnceBesidePaddingUnderAHugeMask) {
  expect_pass_after("-b=1 -h=1 -s=70 -d=128 -bias=e -prec=bf16 -sink_grad -lse -mask=0,prefix:9",
                    [](Operands& operands) {
                      left_padding(-0x1p30F)(operands);
                      multiply(operands[Role::kQ], 0);
                      edit(operands[Role::kSinks], [](auto, auto, float) { return -0x1p30F; });
                    });
}

TEST_P(RealInputs, ASinkMayBeAbsentOrTakeAWholeRow) {
  const auto extremes = [](Operands& operands) {
    edit(operands[Role::kSinks], [](auto row, auto column, float) {
      constexpr float kSinks[] = {-HUGE_VALF, -3e38F, 90, 3e38F};
      return kSinks[row + column];
    });
  };
  const std::string flags = "-b=1 -h=4 -h_k=1 -d=128 -prec=bf16 -mask=2 -sink_grad -lse ";
  expect_pass_after(flags + "-s=40 -s_k=30", extremes);
  expect_pass_after("fwd " + flags + "-s=1 -s_k=300 -num_splits=3", extremes);
}

// The early rows of a causal mask then have a dS of up to half a million.
void scale_the_loss(Operands& operands) {
  multiply(operands[Role::kQ], 0.125F);
  multiply(operands[Role::kK], 0.125F);
  multiply(operands[Role::kV], 8);
  multiply(operands[Role::kDo], 4096);
}

TEST_P(RealInputs, AScaledLossGivesGradientsWhereverTheyFit) {
  const std::string flags = "bwd -prec=fp16 -h=2 -h_k=1 -mask=1 ";
  expect_pass_after(flags + "-b=2 -s=150 -d=64,128,256", scale_the_loss);
  expect_pass_after(flags + "-s=70:0:9 -d=72 -d_v=40 -deterministic=0,1", scale_the_loss);
  expect_pass_after(flags + "-b=1 -s=70 -d=64 -p_drop=0.1 -bias=a -logits_soft_cap=0,0.1",
                    scale_the_loss);
  expect_pass_after(flags + "-b=1 -s=70 -d=64 -chunk=20 -sink_grad", scale_the_loss);
  expect_pass_after("bwd -prec=fp16 -b=1 -h=2 -h_k=1 -s=70 -d=64 -mask=blocks:4:0.05",
                    scale_the_loss);
  expect_pass_after(flags + "-b=1 -s=70 -d=64 -bias=e -vlayout=r,c", [](Operands& operands) {
    scale_the_loss(operands);
    left_padding(-65504)(operands);
  });
}

TEST_P(Sliced, AScaledLossGivesGradientsWhereverTheyFit) {
  expect_pass_after("bwd -prec=fp16 -b=1 -h=2 -h_k=1 -s=9 -d=64 -mask=1 -topk=0,3", scale_the_loss);
}

TEST_P(Sliced, PaddingUnderAHugeMaskStillGetsASoftmax) {
  expect_pass_after("-b=1 -h=2 -h_k=1 -s=3 -s_k=50 -d=72 -bias=e -lse -prec=bf16 -topk=0,20",
                    left_padding(-1e9F), expect_probabilities_add_up);
}

// More rows than one block sums, and more sequences than it looks up at once.
TEST_P(RealInputs, ASinksGradientSumsAllSequences) {
  expect_pass("bwd -h=1 -s=4100:256x0:3:9 -s_k=2:256x0:0:2 -d=8 -sink_grad -init=nf");
}

// O is then about 0, and says nothing of dS's size.
TEST_P(RealInputs, AScaledLossGivesGradientsWhereValuesCancel) {
  expect_pass_after("bwd -prec=fp16 -b=1 -h=1 -s=20 -s_k=2 -d=64", [](Operands& operands) {
    multiply(operands[Role::kQ], 0x1p-14F);
    multiply(operands[Role::kK], 0x1p-14F);
    edit(operands[Role::kV], [](auto row, auto, float) { return row == 0 ? 6e4F : -6e4F; });
    multiply(operands[Role::kDo], 1000);
  });
}

// An MI200's matrix cores take a subnormal fp16 for zero. Each input in turn has only those, beside
// ordinary values and beside large ones. With a small dO, so has dS.
TEST_P(Subnormals, InputsCountInFull) {
  const std::pair<Role, Role> tiny_and_large[] = {
      {Role::kQ, Role::kK}, {Role::kK, Role::kQ}, {Role::kV, Role::kDo}, {Role::kDo, Role::kV}};
  for (const auto& roles : tiny_and_large) {
    for (const float large : {1.0F, 4096.0F}) {
      const auto scale = [&](Operands& operands) {
        const bool forward = operands.problem().direction == Direction::kForward;
        if (!forward || roles.first != Role::kDo) multiply(operands[roles.first], 0x1p-16F);
        if (!forward || roles.second != Role::kDo) multiply(operands[roles.second], large);
      };
      expect_pass_after("-prec=fp16 -b=1 -h=1 -s=20 -s_k=40 -d=128 -lse", scale);
    }
  }
}

// Key 0 scores `gap` above the others, has a V of 0, and the others one of 1.
FamilyTest::Edit heavy_first_key(float gap) {
  return [gap](Operands& operands) {
    edit(operands[Role::kQ],
         [](auto, auto column, float value) { return column == 0 ? 7 : value / 4; });
    edit(operands[Role::kK], [&](auto row, auto column, float value) {
      return column > 0 ? (row == 0 ? 0 : value) : (row == 0 ? gap : 0);
    });
    edit(operands[Role::kV], [](auto row, auto column, float value) {
      return row > 0 ? 1 : (column % 2 == 0 ? 0 : value);
    });
  };
}

TEST_P(Subnormals, ProbabilitiesSurviveAHeavyFirstKey) {
  expect_pass_after("-prec=fp16 -b=1 -h=1 -s=16 -s_k=200 -d=128 -scale=0.142857 -lse",
                    heavy_first_key(12));
}

TEST_P(RealInputs, SmallProbabilitiesSurviveAHeavyFirstKeyIn8Bits) {
  const std::string flags =
      "fwd -prec=fp8bf16 -b=1 -h=1 -s=16 -s_k=4096 -d=64,128,256 -num_splits=1 -scale=0.142857 "
      "-lse "
      "-range_q=7 -range_k=14 -range_v=7";
  for (const float gap : {9.0F, 11.0F, 13.0F}) expect_pass_after(flags, heavy_first_key(gap));
}

// The last gap overflows fp32. The other rows of the tile must still count that block once.
TEST_P(RealInputs, ALateKeyMayTowerOverAllBeforeItInOneRow) {
  const std::string flags =
      "fwd -prec=fp8bf16 -b=1 -h=1 -s=64 -s_k=500 -d=64,128,256 -num_splits=1 -scale=1 -lse "
      "-range_q=7 -range_k=14 -range_v=7";
  for (const auto& [query, gap] : {std::pair{3, 1.0F}, {3, 9.0F}, {3, 13.0F}, {28, 13.0F}}) {
    expect_pass_after(flags, [query = query, gap = gap](Operands& operands) {
      edit(operands[Role::kQ], [&](auto row, auto column, float value) {
        return column > 0 ? value / 32 : (row == query ? 7 : 0);
      });
      edit(operands[Role::kK], [&](auto row, auto column, float value) {
        return column > 0 ? value : (row == 300 ? gap : 0);
      });
    });
  }
}

TEST_P(RealInputs, LongRowsOfOneSignKeepTheirSumsIn8Bits) {
  const std::string keys = GetParam().backend->memory == FMHA_HOST_MEMORY ? "4k" : "128k";
  inspect_outputs(
      "fwd -prec=fp8bf16 -b=1 -h=1 -s=16 -d=64,128,256 -init=uf -num_splits=0,1 -s_k=" + keys,
      [](const Operands& operands) {
        EXPECT_NEAR(mean_of(operands[Role::kO]) / mean_of(operands[Role::kV]), 1, 0.005);
      });
}

}  // namespace
}  // namespace fmha::testing
