#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <numeric>

#include "formulas.hpp"
#include "reference/column_sums.hpp"

namespace fmha::reference::testing {
namespace {

void expect_brute_force_values(const Sample& sample) {
  SCOPED_TRACE(sample.describe());
  const Answer got = solve(sample);
  const Answer want = by_formulas(sample);
  for (const Which which : kAll) {
    EXPECT_LT(distance(got.value[which], want.value[which]), 1e-11) << kNames[which];
    for (std::size_t n = 0; n < want.sigma[which].values.size(); ++n) {
      const double sigma = got.sigma[which].values.at(n);
      const bool padding = std::isinf(want.sigma[which].values[n]);
      ASSERT_TRUE(padding ? std::isinf(sigma) : sigma >= FLT_MIN && sigma < FLT_MAX);
    }
  }
}

TEST(ReferenceValues, DecodesEveryFp16NumberAsTheStandardDefinesIt) {
  for (int bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = bits / 1024;
    const double want =
        exponent == 0 ? std::ldexp(bits, -24) : std::ldexp(1024 + bits % 1024, exponent - 25);
    ASSERT_EQ(decode(Element::kFp16, bits), want);
    ASSERT_EQ(decode(Element::kFp16, bits + 0x8000), -want);
  }
  EXPECT_EQ(decode(Element::kFp16, 0xFC00), -INFINITY);
  EXPECT_TRUE(std::isnan(decode(Element::kFp16, 0x7C01)));
}

TEST(ReferenceValues, MatchBruteForceOnRandomMasksGroupsAndEmptyAxes) {
  for (const Shape& shape : random_shapes(100, 70, 12)) expect_brute_force_values(Sample(shape));
}

TEST(ReferenceValues, MatchBruteForceAcrossSeveralTiles) {
  for (const Shape& shape : random_shapes(12, 600, 3)) expect_brute_force_values(Sample(shape));
  expect_brute_force_values(Sample({.h = 2, .s = 513, .s_k = 257, .d = 4, .d_v = 4}));
}

TEST(ReferenceValues, MatchBruteForceWithEveryCombinationOfFeatures) {
  for (const Shape& shape : random_featured_shapes(124, 70, 12)) {
    expect_brute_force_values(Sample(shape));
  }
}

TEST(ReferenceValues, MatchBruteForceWithFeaturesAcrossSeveralTiles) {
  const Shape shape = {.h = 12,
                       .h_k = 6,
                       .s = 290,
                       .s_k = 620,
                       .d = 1,
                       .d_v = 1,
                       .shift = 330,
                       .left = 300,
                       .right = 5};
  expect_brute_force_values(Sample(with_features(shape, kEveryFeature - kSequences)));
  expect_brute_force_values(Sample(with_features(shape, kEveryFeature)));
}

TEST(ReferenceValues, MatchBruteForceWithSinksAndEveryKindOfMask) {
  for (const Shape& shape : random_masked_shapes(140, 60, 4)) {
    expect_brute_force_values(Sample(shape));
  }
}

TEST(ReferenceValues, MatchBruteForceWithMasksAcrossSeveralTiles) {
  const Shape shape = {.h = 2, .s = 280, .s_k = 560, .d = 1, .d_v = 1, .shift = 280};
  for (unsigned turn = 0; turn < 14; ++turn) {
    expect_brute_force_values(Sample(with_mask(shape, turn)));
  }
}

TEST(ReferenceValues, MatchBruteForceWithListsAndAVThatLiesInK) {
  for (const Shape& shape : random_latent_shapes(140, 60, 6)) {
    expect_brute_force_values(Sample(shape));
  }
}

TEST(ReferenceValues, MatchBruteForceWithListsAndGroupsLongerThanATile) {
  Shape shape = {.h = 300, .s = 2, .s_k = 400, .d = 2, .d_v = 1, .shift = 398, .right = 0};
  for (const Index topk : {0, 300}) {
    shape.topk = topk;
    expect_brute_force_values(Sample(with_features(shape, kBias | kAlibi | kDropout)));
  }
}

// 2^41 scores would take days.
TEST(ReferenceValues, ListsCostWhatTheyHoldAndNotTheKeys) {
  constexpr Index kKeys = 1 << 21, kQueries = 1 << 15;
  const std::uint16_t one = 0x3C00;
  const std::array<std::int32_t, 2> list = {kKeys - 1, 5};
  Attention a;
  a.b = a.h_k = a.d = a.d_v = 1;
  a.h = 32;
  a.s = kQueries;
  a.s_k = kKeys;
  a.q = a.k = a.v = a.d_o = {&one};
  a.lists = {2, list.data()};
  const Forward result = forward(a);
  EXPECT_NEAR(result.lse.value[a.h * a.s - 1], 1 + std::log(2), 1e-12);
  const Backward gradients = backward(a, result);
  EXPECT_NEAR(gradients.dv.value[5], 16 * kQueries, 1e-3);
  EXPECT_EQ(gradients.dv.value[6], 0);
}

TEST(ReferenceSizes, AListThatHasAKeyTwiceIsRefused) {
  Sample sample({.s_k = 4, .topk = 3});
  sample.indices = {-1, 2, -1};
  EXPECT_NO_THROW(solve(sample));
  sample.indices = {2, 0, 2};
  EXPECT_THROW(solve(sample), std::invalid_argument);
}

TEST(ReferenceValues, MaskSizesAsLargeAsTheIntegerTypeHideNothing) {
  const Shape plain = {.s = 9, .s_k = 12, .shift = 3};
  const Answer want = solve(Sample(plain));
  using enum Pattern::Kind;
  for (const auto& [pattern, a] :
       {std::pair{kPrefix, INT64_MAX}, {kAnswers, 1}, {kNeighbours, 5}, {kNeighbours, INT64_MAX}}) {
    Shape shape = plain;
    shape.left = 0;
    shape.sink_keys = shape.chunk = shape.pattern_b = INT64_MAX;
    shape.pattern = pattern;
    shape.pattern_a = a;
    EXPECT_LT(distance(solve(Sample(shape)).value[kO], want.value[kO]), 1e-14);
  }
}

TEST(ReferenceValues, ASinkAsHighAsTheOneKeyHalvesVAndIsABlindRowsLse) {
  Sample sample({.s = 2, .d_v = 1, .scale = 0, .shift = -1, .right = 0, .has_sinks = true});
  sample.sinks = {0};
  const Answer answer = solve(sample);
  const double v = sample.v.values[0];
  EXPECT_EQ(answer.value[kO].values, std::vector({0.0, v / 2}));
  EXPECT_EQ(answer.value[kLse].values, std::vector({0.0, std::log(2)}));
  EXPECT_DOUBLE_EQ(answer.value[kDsinks].values[0], -sample.d_o.values[1] * v / 4);
}

TEST(ReferenceValues, CountsAndColumnSumsAreThoseOfTheVisibleScores) {
  std::vector<Shape> shapes = random_masked_shapes(56, 40, 2);
  for (const Shape& shape : random_latent_shapes(35, 40, 2)) shapes.push_back(shape);
  for (const Shape& shape : shapes) {
    if (shape.d == 0) continue;
    const Sample sample(shape);
    SCOPED_TRACE(sample.describe());
    Outputs sums = sample.zeros();
    std::vector<Index> keys(shape.b * shape.h * shape.s), queries(shape.b * shape.h_k * shape.s_k);
    for (const Part& part : sample.parts()) {
      for (Index n = 0; n < part.queries * part.keys; ++n) {
        const Index i = n / part.keys, j = n % part.keys;
        if (!part.sees(i, j)) continue;
        ++keys[part.query_row(i)];
        ++queries[part.key_row(j)];
        part.of_query(sums[kDq], i, 0) += part.of_key(sample.k, j, 0);
        part.of_key(sums[kDk], j, 0) += part.of_query(sample.q, i, 0);
      }
    }
    const Encoded encoded(sample);
    const Forward result = forward(encoded.attention);
    const reference::Setup setup(encoded.attention, &result);
    EXPECT_EQ(setup.counts.keys, keys);
    EXPECT_EQ(setup.counts.most_queries, queries.empty() ? 0 : std::ranges::max(queries));
    for_each_sum(setup, Axis::kQueries, setup.k, [&](Index n, Index terms, auto got) {
      EXPECT_EQ(terms, keys[n]);
      EXPECT_NEAR(got[0].values, sums[kDq](0, n, 0), 1e-9);
    });
    for_each_sum(setup, Axis::kKeys, setup.q, [&](Index n, Index terms, auto got) {
      EXPECT_EQ(terms, queries[n]);
      EXPECT_NEAR(got[0].values, sums[kDk](0, n, 0), 1e-9);
    });
  }
}

TEST(ReferenceValues, MatchBruteForceAtTheWidestHeads) {
  for (const Index d : {192, 256}) {
    const Shape shape = {.h = 2, .s = 33, .s_k = 47, .d = d, .d_v = 2 * d - 256, .scale = 0.07};
    expect_brute_force_values(Sample(with_features(shape, kEveryFeature)));
  }
}

TEST(ReferenceValues, ABiasOfMinusInfinityEqualsAMask) {
  const Answer masked = solve(Sample({.s = 300, .s_k = 280, .shift = -20, .left = 9, .right = 0}));
  Sample sample({.s = 300, .s_k = 280, .bias_owner = Owner::kAll});
  for (Index i = 0; i < 300; ++i) {
    for (Index j = 0; j < 280; ++j)
      sample.bias(0, i, j) = i - 29 <= j && j <= i - 20 ? 0 : -HUGE_VAL;
  }
  const Answer biased = solve(sample);
  for (const Which which : {kO, kLse, kDq, kDk, kDv}) {
    EXPECT_LT(distance(biased.value[which], masked.value[which]), 1e-13) << kNames[which];
  }
}

TEST(ReferenceValues, RowsOutsideTheSequencesNeedNoMemory) {
  const Sample sample({.s = 9, .s_k = 7, .bias_owner = Owner::kAll});
  const Encoded encoded(sample);
  // Every other batch entry, and so every other row, lies at an address that cannot be read.
  Attention wide = encoded.attention;
  wide.b = 2;
  wide.sequences = {{.queries = 9, .keys = 7}};
  for (Input* input : {&wide.q, &wide.k, &wide.v, &wide.d_o, &wide.bias}) {
    input->batch_stride = Index{1} << 56;
  }
  const Answer want = solve(sample);
  const Forward result = forward(wide);
  for (const auto differentiate : {backward, gpu_backward}) {
    Grid dq = collect(result, differentiate(wide, result)).value[kDq];
    dq.values.resize(dq.values.size() / 2);
    EXPECT_LT(distance(dq, want.value[kDq]), 1e-13);
  }
}

TEST(ReferenceValues, MatchBruteForceWhenScoresAreFarFromZero) {
  for (const Fill fill : {Fill::kLow, Fill::kRamp, Fill::kSharp}) {
    expect_brute_force_values(Sample({.s = 20, .s_k = 600, .scale = 4}, fill));
  }
}

void expect_finite_differences(const Shape& shape) {
  constexpr double kStep = 0x1p-10;  // exact beside fp16 numbers below 2
  Sample sample(shape, Fill::kUniform);
  SCOPED_TRACE(sample.describe());
  for (Grid* grid : {&sample.q, &sample.k, &sample.v}) {
    for (double& x : grid->values) x = std::round((3 * x - 1.5) / kStep) * kStep;
  }
  for (double& x : sample.bias.values) x = std::round(x / 4 / kStep) * kStep;
  const auto loss = [&] {
    const Forward result = forward(Encoded(sample).attention);
    return std::inner_product(sample.d_o.values.begin(), sample.d_o.values.end(),
                              result.o.value.get(), 0.0, std::plus(),
                              [](double d_o, double o) { return std::isnan(d_o) ? 0 : d_o * o; });
  };

  const Answer answer = solve(sample);
  for (const auto& [which, grid] :
       {std::pair{kDq, &sample.q}, {kDk, &sample.k}, {kDv, &sample.v}, {kDbias, &sample.bias}}) {
    for (std::size_t n = 0; n < grid->values.size(); ++n) {
      grid->values[n] += kStep;
      const double above = loss();
      grid->values[n] -= 2 * kStep;
      const double below = loss();
      grid->values[n] += kStep;
      EXPECT_NEAR(answer.value[which].values[n], (above - below) / (2 * kStep), 1e-6)
          << kNames[which];
    }
  }
  for (std::size_t head = 0; head < sample.sinks.size(); ++head) {
    const float logit = sample.sinks[head];
    const float high = sample.sinks[head] = logit + 0x1p-10F;
    const double above = loss();
    const float low = sample.sinks[head] = logit - 0x1p-10F;
    EXPECT_NEAR(answer.value[kDsinks].values[head], (above - loss()) / (high - low), 1e-6);
    sample.sinks[head] = logit;
  }
}

TEST(ReferenceValues, GradientsMatchFiniteDifferencesOfForward) {
  const Shape shape = {.h = 4,
                       .h_k = 2,
                       .s = 6,
                       .s_k = 5,
                       .d = 3,
                       .d_v = 2,
                       .scale = 0.9,
                       .shift = -1,
                       .left = 3,
                       .right = 0};
  expect_finite_differences(shape);
  for (const unsigned features : kAloneAndTogether) {
    Shape featured = with_features(shape, features);
    if ((features & kSequences) != 0) {
      featured.s = featured.s_k = 9;
      featured.sequences = {{0, 0, 3, 1, 4, 1, 1}, {0, 3, 0, 5, 1, 1, 1}, {0, 4, 4, 6, 3, -1, -1}};
    }
    featured.has_sinks = features == kEveryFeature;
    expect_finite_differences(featured);
  }
}

TEST(ReferenceValues, ASingleKeyPassesVAndDoThrough) {
  const Sample sample({.b = 2, .d = 16, .d_v = 16}, Fill::kSharp);
  const Answer answer = solve(sample);
  EXPECT_LT(distance(answer.value[kO], sample.v), 1e-15);
  EXPECT_LT(distance(answer.value[kDv], sample.d_o), 1e-15);
  EXPECT_LT(distance(answer.value[kDq], sample.zeros()[kDq]), 1e-13);
  EXPECT_LT(distance(answer.value[kDk], sample.zeros()[kDk]), 1e-13);
}

TEST(ReferenceValues, EqualScoresUnderACausalMaskGiveRunningMeans) {
  Sample sample({.s = 700, .s_k = 700, .d = 2, .d_v = 1, .scale = 0.25, .right = 0},
                Fill::kConstant);
  const double score = 0.25 * 2 * sample.q.values[0] * sample.k.values[0];
  std::iota(sample.v.values.begin(), sample.v.values.end(), 0.0);
  const Answer answer = solve(sample);
  for (int i = 0; i < 700; ++i) {
    ASSERT_NEAR(answer.value[kO](0, i, 0), i / 2.0, 1e-10);
    ASSERT_NEAR(answer.value[kLse](0, i, 0), score + std::log(i + 1), 1e-12);
  }
}

TEST(ReferenceValues, RowsThatSeeNothingGiveZeroAndMinusInfinity) {
  const Answer answer = solve(Sample({.s = 900, .s_k = 258, .shift = 258 - 900, .right = 0}));
  for (Index i = 0; i < 900; ++i) {
    const bool blind = i < 900 - 258;
    ASSERT_EQ(answer.value[kLse](0, i, 0) == -INFINITY, blind);
    ASSERT_EQ(answer.value[kO](0, i, 0) == 0, blind);
    ASSERT_TRUE(!blind || answer.value[kDq](0, i, 0) == 0);
  }
}

TEST(ReferenceValues, AHugeScalePicksTheBestKey) {
  Sample sample({.s_k = 600, .d = 1, .d_v = 1, .scale = 1e30}, Fill::kUniform);
  sample.k(0, 333, 0) = 2;
  const Answer answer = solve(sample);
  EXPECT_DOUBLE_EQ(answer.value[kO](0, 0, 0), sample.v(0, 333, 0));
  EXPECT_DOUBLE_EQ(answer.value[kDv](0, 333, 0), sample.d_o(0, 0, 0));
}

TEST(ReferenceSizes, ContradictionsAreRefused) {
  const Encoded good(Sample({.h = 8, .h_k = 2}));
  const auto with = [&](auto member, auto value) {
    Attention changed = good.attention;
    changed.*member = value;
    return changed;
  };
  EXPECT_THROW(forward(with(&Attention::h_k, 3)), std::invalid_argument);
  EXPECT_THROW(forward(with(&Attention::h_k, 0)), std::invalid_argument);
  EXPECT_THROW(forward(with(&Attention::s, -1)), std::invalid_argument);
  EXPECT_THROW(forward(with(&Attention::s, INT64_MAX)), std::invalid_argument);
  EXPECT_THROW(forward(with(&Attention::scale, NAN)), std::invalid_argument);
  EXPECT_THROW(forward(with(&Attention::k, Input{})), std::invalid_argument);
  EXPECT_THROW(backward(with(&Attention::d_o, Input{}), forward(good.attention)),
               std::invalid_argument);
  EXPECT_THROW(backward(good.attention, forward(with(&Attention::h, 2))), std::invalid_argument);
}

TEST(ReferenceSizes, ContradictoryFeaturesAreRefused) {
  const Encoded good(Sample({.h = 2, .s = 8, .s_k = 8, .bias_owner = Owner::kAll}));
  const auto with = [&](auto member, std::remove_cvref_t<decltype(good.attention.*member)> value) {
    Attention changed = good.attention;
    changed.*member = std::move(value);
    return changed;
  };
  for (const Attention& bad :
       {with(&Attention::soft_cap, -1), with(&Attention::soft_cap, NAN),
        with(&Attention::drop_256ths, 256), with(&Attention::drop_256ths, -1),
        with(&Attention::has_bias, false), with(&Attention::bias, {}),
        with(&Attention::bias_columns, 7), with(&Attention::slopes, {1, 2, 3}),
        with(&Attention::sinks, {1}), with(&Attention::sinks, {1, NAN}),
        with(&Attention::wants_dsinks, true), with(&Attention::chunk, -1),
        with(&Attention::sink_keys, -1),
        with(&Attention::pattern, {.kind = Pattern::Kind::kBlocks}),
        with(&Attention::pattern, {.kind = Pattern::Kind::kElements, .rows = 8, .columns = 8}),
        with(&Attention::sequences, {{.batch = 1}}),
        with(&Attention::sequences, {{.first_query = 1, .queries = 8}}),
        with(&Attention::sequences, {{.first_key = 1, .keys = INT64_MAX}}),
        with(&Attention::sequences, {{.keys = 5}, {.first_key = 4, .keys = 1}})}) {
    EXPECT_THROW(forward(bad), std::invalid_argument);
  }
}

TEST(ReferenceSizes, TheFootprintCountsDbias) {
  Attention attention = Encoded(Sample({.bias_owner = Owner::kAll})).attention;
  attention.s = attention.s_k = attention.bias_columns = 32768;
  const Index dbias = Index{32768} * 32768 * (8 + 4);
  EXPECT_LT(footprint(attention, Passes::kForward).host_bytes, dbias / 8);
  EXPECT_GT(footprint(attention, Passes::kForwardAndBackward).host_bytes, dbias);
  EXPECT_GT(gpu_footprint(attention, Passes::kForwardAndBackward).device_bytes, dbias);
}

TEST(ReferenceSizes, TheFootprintIsLinearInTheLengthAndSaturates) {
  Attention attention = Encoded(Sample({.d = 128, .d_v = 128})).attention;
  attention.s = attention.s_k = 32768;
  const Index results = Index{4} * 32768 * 128 * (8 + 4);
  for (const auto ask : {footprint, gpu_footprint}) {
    EXPECT_GT(ask(attention, Passes::kForwardAndBackward).host_bytes, results);
    EXPECT_GT(ask(attention, Passes::kForward).host_bytes, results / 4);
  }
  EXPECT_LT(gpu_footprint(attention, Passes::kForwardAndBackward).device_bytes, Index{1} << 28);
  attention.b = attention.h = attention.s = INT32_MAX;
  EXPECT_EQ(footprint(attention, Passes::kForward).host_bytes, INT64_MAX);
  EXPECT_EQ(gpu_footprint(attention, Passes::kForward).device_bytes, INT64_MAX);
}

}  // namespace
}  // namespace fmha::reference::testing
