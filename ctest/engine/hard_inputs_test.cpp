// What defines each hard input, by brute force on the filled tensors.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <valarray>

#include "operands/operands.hpp"
#include "problem/flags.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

using Index = std::int64_t;
using Vector = std::valarray<double>;

Vector row_of(const Tensor& tensor, Index batch, Index head, Index row) {
  const Shape& shape = tensor.shape();
  std::vector<float> stored(shape.columns);
  tensor.read_rows((batch % shape.batch * shape.heads + head % shape.heads) * shape.rows + row,
                   stored);
  Vector values(stored.size());
  std::ranges::copy(stored, std::begin(values));
  return values;
}

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(std::begin(a), std::end(a), std::begin(b), 0.0);
}

double length(const Vector& a) { return std::sqrt(dot(a, a)); }

struct Key {
  Vector k, v;
};

struct Query {
  const std::vector<Key>& keys;
  Index index, first, last;    // the keys that it sees
  std::vector<double> scores;  // scaled, of all keys
  Vector d_o, bias;
};

// Every `step`th query of each sequence that sees a key, in the last head.
void for_each_query(const Problem& p, const std::function<void(const Query&)>& visit,
                    Index step = 1) {
  SCOPED_TRACE(problem_id(p));
  ASSERT_EQ(why_invalid(p), std::nullopt);
  const Operands operands(p);
  std::vector<Sequence> sequences = sequences_of(p);
  if (sequences.empty()) sequences = {{p.b - 1, 0, p.s, 0, p.s_k}};
  for (const Sequence& one : sequences) {
    std::vector<Key> keys;
    for (Index j = one.first_key; j < one.first_key + one.keys; ++j) {
      keys.push_back({row_of(operands[Role::kK], one.batch, p.h_k - 1, j),
                      row_of(operands[Role::kV], one.batch, p.h_k - 1, j)});
    }
    const Index shift = p.mask.alignment == Alignment::kTopLeft ? 0 : one.keys - one.queries;
    for (Index i = 0; i < one.queries && !::testing::Test::HasFailure(); i += step) {
      const auto row = [&](Role role) {
        return row_of(operands[role], one.batch, p.h - 1, one.first_query + i);
      };
      Query query{keys,
                  i,
                  p.mask.left < 0 ? 0 : std::max<Index>(0, i + shift - p.mask.left),
                  std::min(one.keys - 1, p.mask.right < 0 ? one.keys : i + shift + p.mask.right),
                  {},
                  row(Role::kDo),
                  is_elementwise(p.bias) ? row(Role::kBias) : Vector()};
      const Vector q = row(Role::kQ) * softmax_scale(p);
      for (const Key& key : keys) query.scores.push_back(dot(q, key.k));
      if (query.first <= query.last) visit(query);
    }
  }
}

Problem plain(Init init) {
  return {.direction = Direction::kBackward,
          .b = 2,
          .h = 4,
          .h_k = 2,
          .s = 70,
          .s_k = 150,
          .d = 64,
          .d_v = 32,
          .prec = Precision::kBf16,
          .mask = {},
          .init = init};
}

// Layouts, padding, group mode, head dims, scales and precisions.
std::vector<Problem> variants(Init init, const char* mask = "0") {
  std::vector<Problem> all(7, plain(init));
  all[1].iperm = all[1].operm = Layout::kBshd;
  all[1].prec = Precision::kFp16;
  all[1].scale = -0.3;
  all[2].group_mode = true;
  all[2].b = 5;
  all[2].seqlens_q = {40, 0, 3, 60, 5};
  all[2].seqlens_k = {90, 7, 1, 33, 2};
  all[2].s_qpad = {41, 5, 3, 64, 8};
  all[2].s_kpad = {99, 7, 8, 40, 2};
  all[3].seqlens_q = {70, 31};
  all[3].seqlens_k = {20, 140};
  all[3].s_kpad = {160, 160};
  all[4].scale = 300;
  all[4].prec = Precision::kFp16;
  all[5].scale = 1e-5;
  all[5].d = 128;
  all[6].d = 8;
  for (Problem& p : all) p.mask = parse_mask(mask);
  return all;
}

std::vector<float> queries_of(Init init) {
  Problem p = plain(init);
  p.s = 2048;
  const Operands operands(p);
  std::vector<float> values(operands[Role::kQ].shape().elements());
  operands[Role::kQ].read_rows(0, values);
  return values;
}

TEST(HardInputs, SharpHasADeviationOfFour) {
  const std::vector<float> q = queries_of(Init::kSharp);
  EXPECT_NEAR(std::inner_product(q.begin(), q.end(), q.begin(), 0.0) * 0x1p-20, 16, 0.12);
}

// N(0, 101) is beyond 6 with probability 0.5505, and N(0,1) all but never.
TEST(HardInputs, OneEntryInAThousandIsAnOutlier) {
  const std::vector<float> q = queries_of(Init::kOutliers);
  EXPECT_NEAR(std::ranges::count_if(q, [](float x) { return std::abs(x) > 6; }), 577, 120);
  EXPECT_NEAR(std::inner_product(q.begin(), q.end(), q.begin(), 0.0) * 0x1p-20, 1.1, 0.03);
}

TEST(HardInputs, LowAndHighPutEveryScoreNearTheirLevel) {
  for (const double level : {-120.0, 120.0, -600.0, 0.0}) {
    for (Problem p : variants(level > 0 ? Init::kHigh : Init::kLow)) {
      p.low_depth = std::abs(level);
      for_each_query(
          p,
          [&](const Query& query) {
            EXPECT_THAT(query.scores,
                        ::testing::Each(::testing::DoubleNear(level, 1.5 + std::abs(level) / 256)));
          },
          5);
    }
  }
}

TEST(HardInputs, ADepthIsRefusedOnlyWhereThePrecisionCannotHoldIt) {
  Problem p = plain(Init::kLow);
  p.low_depth = 60000;
  const auto is_deep = [](const Query& query) { EXPECT_NEAR(query.scores[0], -60000, 240); };
  p.prec = Precision::kFp16;
  for_each_query(p, is_deep);
  p.scale = 1e-6;
  EXPECT_THAT(why_invalid(p), ::testing::Optional(::testing::HasSubstr("use -prec=bf16")));
  p.prec = Precision::kBf16;
  for_each_query(p, is_deep);
}

void expect_rising(const Query& query) {
  constexpr Index kTile = 16;
  double highest = -HUGE_VAL;
  for (auto tile = query.scores.begin(); query.scores.end() - tile >= kTile; tile += kTile) {
    const double next = *std::max_element(tile, tile + kTile);
    ASSERT_GT(next, highest) << "at key " << tile - query.scores.begin();
    highest = next;
  }
}

TEST(HardInputs, InEightBitsRampStillRisesAndLowStaysLow) {
  for (const Precision precision : {Precision::kFp8, Precision::kBf8}) {
    for (Problem p : variants(Init::kRamp)) {
      p.prec = precision;
      for_each_query(p, expect_rising, 7);
      p.init = Init::kLow;
      for_each_query(
          p,
          [](const Query& query) {
            EXPECT_THAT(query.scores, ::testing::Each(::testing::DoubleNear(-120, 2)));
          },
          7);
    }
    Problem p = plain(Init::kRamp);
    p.b = p.h = p.h_k = p.s = p.d_v = 1;
    p.s_k = 65536;
    p.d = 16;
    p.prec = precision;
    for_each_query(p, expect_rising);
  }
}

TEST(HardInputs, RampRaisesTheMaximumInEveryTile) {
  for (const Problem& p : variants(Init::kRamp)) for_each_query(p, expect_rising, 3);
  for (const Precision precision : {Precision::kFp16, Precision::kBf16}) {
    Problem p = plain(Init::kRamp);
    p.b = p.h = p.h_k = p.s = p.d_v = 1;
    p.s_k = 131072;
    p.d = 8;
    p.prec = precision;
    for_each_query(p, [](const Query& query) {
      expect_rising(query);
      EXPECT_NEAR(query.scores.back() - query.scores.front(), 120, 1);
    });
  }
}

// One query's O, its dQ without the scale, and the weights and dS by which it enters dV and dK.
struct Outcome {
  Vector o, dq, weights, ds;
};

// A key outside the sequence is all zeros, as in the padding of a tile.
Outcome attend(const Query& query, Index first, Index last) {
  const Index count = std::ssize(query.keys);
  Outcome out{Vector(query.d_o.size()), Vector(query.keys[0].k.size()), Vector(count),
              Vector(count)};
  double total = (first < 0 ? 1 : 0) + (last >= count ? 1 : 0);
  first = std::max<Index>(first, 0);
  last = std::min(last, count - 1);
  for (Index j = first; j <= last; ++j) total += out.weights[j] = std::exp(query.scores[j]);
  if (total > 0) out.weights /= total;
  for (Index j = first; j <= last; ++j) out.o += out.weights[j] * query.keys[j].v;
  for (Index j = first; j <= last; ++j) {
    out.ds[j] = out.weights[j] * (dot(query.d_o, query.keys[j].v) - dot(query.d_o, out.o));
    out.dq += out.ds[j] * query.keys[j].k;
  }
  return out;
}

// Rounding to bf16 moves a result by 0.4% of its size; a fault here must move it by 5%.
void expect_glaring_edges(const Problem& p, Index step) {
  double faults = 0, glaring_gradients = 0;
  const auto differ = [](const Vector& got, const Vector& want) {
    return length(got - want) > 0.05 * length(want);
  };
  for_each_query(
      p,
      [&](const Query& query) {
        const Outcome right = attend(query, query.first, query.last);
        EXPECT_GT(right.weights[query.first] + right.weights[query.last], 0.9) << query.index;
        for (const auto& [left, more] : {std::pair(-1, 0), {1, 0}, {0, -1}, {0, 1}}) {
          const Outcome wrong = attend(query, query.first + left, query.last + more);
          EXPECT_TRUE(differ(wrong.o, right.o) && differ(wrong.weights, right.weights))
              << "row " << query.index << " with edges moved by " << left << " and " << more;
          if (query.first == query.last) continue;  // dS is 0 on a single key, and on none
          ++faults;
          glaring_gradients += differ(wrong.dq, right.dq) && differ(wrong.ds, right.ds) ? 1 : 0;
        }
      },
      step);
  EXPECT_GE(glaring_gradients, 0.95 * faults) << problem_id(p);
}

TEST(HardInputs, EdgesMakeAKeyTooManyOrTooFewGlaringOnEitherSide) {
  for (const char* mask : {"0", "1", "2", "t:0,0", "t:1,0", "b:1,1", "t:20,7", "b:63,0", "b:30,-1",
                           "t:-1,9", "t:200,40", "t:5,2147483647"}) {
    for (const Problem& p : variants(Init::kEdges, mask)) expect_glaring_edges(p, 3);
  }
}

TEST(HardInputs, EdgesStayGlaringInLongSequences) {
  for (const char* mask : {"0", "2", "b:1023,0"}) {
    Problem p = plain(Init::kEdges);
    p.b = p.h = p.h_k = 1;
    p.s = p.s_k = 16384;
    p.d = 32;
    p.mask = parse_mask(mask);
    expect_glaring_edges(p, 997);
  }
}

void expect_hidden_tiles_and_rows(const Problem& p) {
  double rows = 0, whole = 0, tiled = 0, open = 0;
  for_each_query(p, [&](const Query& query) {
    Index hidden = 0;
    while (query.first + hidden <= query.last && query.bias[query.first + hidden] == -HUGE_VAL)
      ++hidden;
    for (Index j = query.first + hidden; j <= query.last; ++j)
      ASSERT_LT(std::abs(query.bias[j]), 7);
    ++rows;
    whole += query.first + hidden > query.last ? 1 : 0;
    tiled += query.first + hidden <= query.last && 2 * hidden > query.last - query.first ? 1 : 0;
    open += hidden == 0 ? 1 : 0;
  });
  EXPECT_THAT((std::vector{whole, tiled, open}), ::testing::Each(::testing::Gt(rows / 10)))
      << problem_id(p);
}

TEST(HardInputs, MaskedBiasHidesLeadingKeysAndWholeRows) {
  for (const char* mask : {"0", "2", "b:40,3"}) {
    for (Problem p : variants(Init::kMaskedBias, mask)) {
      for (const Bias bias : {Bias::kMatrix, Bias::kMatrixPerHead, Bias::kMatrixPerEntry}) {
        p.bias = bias;
        expect_hidden_tiles_and_rows(p);
      }
    }
  }
}

TEST(HardInputs, MaskedBiasHidesAWholeLeadingTileOfManyRows) {
  Problem p = plain(Init::kMaskedBias);
  p.s = p.s_k = 300;
  p.bias = Bias::kMatrix;
  for_each_query(p, [](const Query& query) {
    const double highest = Vector(query.bias[std::slice(0, 256, 1)]).max();
    EXPECT_TRUE(query.index / 128 != 1 || highest == -HUGE_VAL) << query.index;
  });
}

TEST(HardInputs, OnlySharpAndOutliersAreJudgedAsZeroMean) {
  for (const char* name : {"sharp", "outliers"})
    EXPECT_TRUE(has_zero_mean_inputs(plain(parse_init(name))));
  for (const char* name : {"low", "high", "ramp", "edges", "masked-bias"}) {
    EXPECT_FALSE(has_zero_mean_inputs(plain(parse_init(name)))) << name;
  }
}

}  // namespace
}  // namespace fmha
