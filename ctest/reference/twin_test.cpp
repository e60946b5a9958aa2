// The GPU twin against Eigen, on the emulator.
#include <cuda_runtime.h>
#include <gmock/gmock.h>

#include <utility>

#include "reference/gpu/slices.hpp"
#include "sample.hpp"

namespace fmha::reference::testing {
namespace {

void expect_same(const Answer& got, const Answer& want) {
  for (const Which which : kAll) {
    EXPECT_LT(distance(got.value[which], want.value[which]), 1e-11) << kNames[which];
    const Ratios range = ratios(got.sigma[which], want.sigma[which]);
    EXPECT_GT(range.least, 0.999) << kNames[which];
    EXPECT_LT(range.greatest, 1.001) << kNames[which];
  }
}

void expect_twin_agrees(const Sample& sample) {
  SCOPED_TRACE(sample.describe());
  const Encoded encoded(sample);
  const Forward result = gpu_forward(encoded.attention);
  expect_same(collect(result, gpu_backward(encoded.attention, result)), solve(sample));
}

TEST(ReferenceTwin, AgreesWithEigenOnRandomMasksGroupsAndEmptyAxes) {
  for (const Shape& shape : random_shapes(24, 140, 40)) expect_twin_agrees(Sample(shape));
}

TEST(ReferenceTwin, AgreesWithEigenOnEveryCombinationOfFeatures) {
  for (const Shape& shape : random_featured_shapes(31, 100, 20)) expect_twin_agrees(Sample(shape));
}

TEST(ReferenceTwin, AgreesWithEigenOnSinksAndEveryKindOfMask) {
  for (unsigned turn = 0; turn < 14; ++turn) {
    Shape shape = {.b = 2, .h = 2, .s = 70, .s_k = 150, .d = 4, .d_v = 4, .shift = 80};
    if (turn % 3 == 1) shape = with_features(shape, kSequences | kDropout, turn);
    const Sample sample(with_mask(turn % 5 == 2 ? narrowed(shape, Narrow::kE4m3) : shape, turn));
    SCOPED_TRACE(sample.describe());
    const Encoded encoded(sample);
    const Forward result = gpu::sliced_forward(encoded.attention, 1);
    expect_same(collect(result, gpu::sliced_backward(encoded.attention, result, 1)), solve(sample));
  }
}

TEST(ReferenceTwin, AgreesWithEigenOnListsAndOnAVThatLiesInK) {
  int turn = 0;
  for (const Shape& shape : random_latent_shapes(42, 70, 12)) {
    const Sample sample(++turn % 7 == 0 ? narrowed(shape, Narrow::kE4m3) : shape);
    SCOPED_TRACE(sample.describe());
    const Encoded encoded(sample);
    const double bytes = turn % 2 == 0 ? 1 : gpu::kSliceBytes;
    const Forward result = gpu::sliced_forward(encoded.attention, bytes);
    expect_same(collect(result, gpu::sliced_backward(encoded.attention, result, bytes)),
                solve(sample));
  }
}

TEST(ReferenceTwin, AgreesWithEigenOnLatentHeads) {
  Shape shape = {.h = 3, .s = 5, .s_k = 40, .d = 576, .d_v = 512, .scale = 0.04, .v_in_k = true};
  expect_twin_agrees(Sample(shape));
  shape.topk = 12;
  expect_twin_agrees(Sample(shape));
}

TEST(ReferenceTwin, AgreesWithEigenOnListsOfMoreQueriesThanABatch) {
  expect_twin_agrees(Sample({.b = 2, .h = 2, .s = 150, .s_k = 30, .topk = 6}));
}

TEST(ReferenceTwin, AgreesWithEigenOnEveryFeatureAtTheWidestHeads) {
  const Shape shape = {.h = 2, .s = 150, .s_k = 160, .d = 256, .d_v = 256, .scale = 0.06};
  expect_twin_agrees(Sample(with_features(shape, kEveryFeature)));
}

TEST(ReferenceTwin, AgreesWithEigenOnEveryFeatureInSlicesOfOneHead) {
  for (const unsigned seed : {0, 2, 4}) {
    for (const unsigned features : {+kEveryFeature, kEveryFeature - kSequences}) {
      const Sample sample(
          with_features({.b = 2, .h = 4, .h_k = 2, .s = 20, .s_k = 30}, features, seed));
      const Encoded encoded(sample);
      const Forward result = gpu::sliced_forward(encoded.attention, 1);
      expect_same(collect(result, gpu::sliced_backward(encoded.attention, result, 1)),
                  solve(sample));
    }
  }
}

TEST(ReferenceTwin, AgreesWithEigenOnRowsWiderThanATask) {
  expect_twin_agrees(Sample({.s = 65, .s_k = 63, .d = 200, .d_v = 129, .scale = 0.07}));
}

TEST(ReferenceTwin, AgreesWithEigenOnHardInputs) {
  for (const Element element : {Element::kFp16, Element::kBf16}) {
    for (const Fill fill : {Fill::kUniform, Fill::kSharp, Fill::kLow, Fill::kRamp}) {
      expect_twin_agrees(
          Sample({.element = element, .h = 2, .s = 30, .s_k = 300, .scale = 2}, fill));
    }
  }
}

TEST(ReferenceTwin, AgreesWithEigenOnEightBitInputs) {
  int turn = 0;
  for (const Shape& shape : random_featured_shapes(6, 100, 20)) {
    ++turn;
    expect_twin_agrees(
        Sample(narrowed(shape, turn % 2 == 0 ? Narrow::kE4m3 : Narrow::kE5m2, turn % 3 == 0)));
  }
  for (const Fill fill : {Fill::kUniform, Fill::kSharp, Fill::kLow}) {
    const Sample sample(narrowed({.h = 4, .h_k = 2, .s = 30, .s_k = 150}, Narrow::kE4m3), fill);
    const Encoded encoded(sample);
    const Forward result = gpu::sliced_forward(encoded.attention, 1);
    expect_same(collect(result, gpu::sliced_backward(encoded.attention, result, 1)), solve(sample));
  }
}

TEST(ReferenceTwin, AgreesWithEigenOnNarrowKeysAndOnFactors) {
  const Encoded encoded(
      Sample(narrowed({.b = 2, .h = 4, .h_k = 2, .s = 20, .s_k = 70}, Narrow::kE4m3)));
  std::vector<float> factors(2 * 4 * 70 + 2);
  for (std::size_t n = 0; n < factors.size(); ++n) factors[n] = 2 + std::sin(static_cast<float>(n));
  for (const int form : {1, 2, 3}) {
    Attention a = encoded.attention;
    if ((form & 1) != 0) {
      a.quantisation.inputs = Narrow::kNone;
      a.quantisation.narrow_keys = true;
      a.scale *= std::exchange(a.quantisation.q, 1);
    }
    if ((form & 2) != 0) {
      a.quantisation.has_factors = true;
      a.q.factors = {factors.data(), 4 * a.s, a.s};
      a.k.factors = {factors.data() + 1, 2 * a.s_k, a.s_k};
      a.v.factors = {factors.data() + 2, 2 * a.s_k, a.s_k};
    }
    const Forward want = forward(a);
    const Forward got = gpu::sliced_forward(a, 1);
    for (const auto tensor : {&Forward::o, &Forward::lse}) {
      const Expected &x = got.*tensor, &y = want.*tensor;
      for (Index n = 0; n < a.b * a.h * a.s * y.columns; ++n) {
        ASSERT_NEAR(x.value[n], y.value[n], 1e-3 * y.sigma[n]) << form;
        ASSERT_NEAR(x.sigma[n] / y.sigma[n], 1, 1e-3) << form;
      }
    }
  }
}

TEST(ReferenceTwin, EitherBackwardTakesEitherForward) {
  const Sample sample({.h = 2, .s = 20, .s_k = 30});
  const Encoded encoded(sample);
  const Forward from_eigen = forward(encoded.attention);
  const Forward from_twin = gpu_forward(encoded.attention);
  expect_same(collect(from_eigen, gpu_backward(encoded.attention, from_eigen)), solve(sample));
  expect_same(collect(from_twin, backward(encoded.attention, from_twin)), solve(sample));
}

TEST(ReferenceTwin, KeepsToItsMemoryByWorkingInSlices) {
  constexpr std::size_t kBytes = 80'000;
  const Sample sample({.b = 3, .h = 6, .h_k = 3, .s = 20, .s_k = 30});
  const Encoded encoded(sample);
  emulator::memory = {};
  const Forward result = gpu::sliced_forward(encoded.attention, kBytes);
  expect_same(collect(result, gpu::sliced_backward(encoded.attention, result, kBytes)),
              solve(sample));
  EXPECT_LE(emulator::memory.peak, kBytes);
  EXPECT_GT(emulator::memory.peak, kBytes / 2);
}

TEST(ReferenceTwin, SaysWhenMemoryRunsOutAndFreesWhatItHeld) {
  const Encoded encoded(Sample({.s = 64, .s_k = 64}));
  emulator::memory = {.capacity = 8192};
  EXPECT_THAT(
      [&] { gpu_forward(encoded.attention); },
      ::testing::ThrowsMessage<std::runtime_error>(::testing::HasSubstr("bytes: out of memory")));
  EXPECT_EQ(emulator::memory.used, 0U);
  emulator::memory = {};
}

}  // namespace
}  // namespace fmha::reference::testing
