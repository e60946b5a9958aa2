// Rows whose every key has a huge bias, as padding has under an additive mask.
#include <gtest/gtest.h>

#include <cmath>

#include "brute_force.hpp"
#include "figures.hpp"

namespace fmha::reference::testing {
namespace {

constexpr double kLowestBf16 = -0x1.fep127;

Sample biased_by(double bias) {
  Sample sample({.element = Element::kBf16,
                 .s = 40,
                 .s_k = 128,
                 .d = 64,
                 .d_v = 64,
                 .scale = 0.125,
                 .bias_owner = Owner::kAll});
  std::ranges::fill(sample.bias.values, round_to(Element::kBf16, bias));
  return sample;
}

// The same attention with no bias. Where the bias swallows the scores, they are all equal.
Outputs unbiased(bool keeps_scores) {
  constexpr double kVanishing = 0x1p-100;
  Sample sample = biased_by(0);
  if (!keeps_scores) sample.scale *= kVanishing;
  Outputs outputs = brute_force(sample).value;
  for (const Which which : {kDq, kDk}) {
    for (double& value : outputs[which].values) value /= keeps_scores ? 1 : kVanishing;
  }
  return outputs;
}

Outputs times(Outputs outputs, double factor) {
  for (Grid& grid : outputs) {
    for (double& value : grid.values) value *= factor;
  }
  return outputs;
}

TEST(ReferenceHugeBias, ValuesAreThoseOfAFloat64Softmax) {
  for (const auto& [bias, keeps_scores] : {std::pair(kLowestBf16, false), {-1e9, true}}) {
    const Sample sample = biased_by(bias);
    const Encoded encoded(sample);
    const Forward twin = gpu_forward(encoded.attention);
    const Outputs want = unbiased(keeps_scores);
    for (const Answer& got :
         {solve(sample), collect(twin, gpu_backward(encoded.attention, twin))}) {
      for (const Which which : {kO, kDq, kDk, kDv, kDbias}) {
        EXPECT_LT(distance(got.value[which], want[which]), 1e-6) << bias << " " << kNames[which];
      }
    }
  }
}

TEST(ReferenceHugeBias, PassesScoresThatFloat32Loses) {
  for (const double bias : {kLowestBf16, -1e9}) {
    const Sample sample = biased_by(bias);
    const Answer want = solve(sample);
    for (const Which which : {kO, kDq, kDk, kDv, kDbias}) {
      EXPECT_LE(judge(sample, unbiased(false), want, which).max, kMaxZ) << kNames[which];
    }
  }
}

// An LSE that has lost its sum gives every key a weight of 1, and one of -inf gives none any.
TEST(ReferenceHugeBias, CatchesProbabilitiesThatDoNotAddUp) {
  for (const auto& [bias, sum] :
       {std::pair(kLowestBf16, 128.0), {kLowestBf16, 0}, {kLowestBf16, 1.1}, {-1e9, 128}}) {
    const Sample sample = biased_by(bias);
    const Answer want = solve(sample);
    for (const Which which : {kDq, kDk, kDv}) {
      EXPECT_GT(judge(sample, times(unbiased(false), sum), want, which).max, kMaxZ)
          << bias << " " << sum << " " << kNames[which];
    }
  }
}

}  // namespace
}  // namespace fmha::reference::testing
