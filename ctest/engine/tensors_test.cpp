#include <gmock/gmock.h>
#include <omp.h>

#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "device/device.hpp"
#include "tensors/alibi.hpp"
#include "tensors/fill.hpp"
#include "tensors/guarded_buffer.hpp"

namespace fmha {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::IsNan;
using ::testing::Optional;

std::vector<float> drawn(const Source& source, std::size_t count = 1 << 20,
                         std::uint64_t first = 0) {
  std::vector<float> values(count);
  generate(source, first, values);
  return values;
}

double mean_of(const std::vector<float>& values, auto term) {
  double sum = 0;
  for (const double value : values) sum += term(value);
  return sum / static_cast<double>(values.size());
}

double correlation(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) / static_cast<double>(a.size());
}

std::vector<float> values_of(const Tensor& tensor) {
  std::vector<float> values(tensor.shape().elements());
  tensor.read_rows(0, values);
  return values;
}

std::vector<std::uint16_t> bits_of(Element element, const std::vector<float>& values) {
  std::vector<std::uint16_t> bits(values.size());
  encode(element, values, reinterpret_cast<std::byte*>(bits.data()));
  return bits;
}

TEST(Element, RoundsToNearestWithTiesToEven) {
  EXPECT_THAT(bits_of(Element::kFp16, {1, 1 + 0x1p-11F, 1 + 0x3p-11F, -0x1p-24F, 65520}),
              ElementsAre(0x3C00, 0x3C00, 0x3C02, 0x8001, 0x7C00));
  EXPECT_THAT(bits_of(Element::kBf16, {1, 1 + 0x1p-8F, 1 + 0x3p-8F, -2}),
              ElementsAre(0x3F80, 0x3F80, 0x3F82, 0xC000));
}

TEST(Element, PoisonIsNanInEveryType) {
  alignas(float) const std::byte stored[] = {kPoison, kPoison, kPoison, kPoison};
  for (const Element element : {Element::kFp16, Element::kBf16, Element::kFp32}) {
    float value = 0;
    decode(element, stored, {&value, 1});
    EXPECT_TRUE(std::isnan(value));
  }
}

TEST(Tensor, BshdStoresHeadsInsideRows) {
  Tensor tensor({2, 2, 3, 1, Element::kFp32, Layout::kBshd});
  const double logical[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  tensor.assign(logical);
  std::vector<float> stored(12);
  std::memcpy(stored.data(), tensor.data(), tensor.shape().bytes());
  EXPECT_THAT(stored, ElementsAre(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11));
}

TEST(Tensor, ByColumnsSwapsRowsAndColumnsInEitherLayout) {
  const auto stored = [](Layout layout) {
    Tensor tensor({1, 2, 3, 2, Element::kFp32, layout, true});
    const double logical[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    tensor.assign(logical);
    EXPECT_THAT(values_of(tensor), ::testing::ElementsAreArray(logical));
    std::vector<float> values(12);
    std::memcpy(values.data(), tensor.data(), tensor.shape().bytes());
    return values;
  };
  EXPECT_THAT(stored(Layout::kBhsd), ElementsAre(0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11));
  EXPECT_THAT(stored(Layout::kBshd), ElementsAre(0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11));
}

TEST(Alibi, SlopesAreThePapersAlsoBetweenPowersOfTwo) {
  EXPECT_THAT(alibi_slopes(1), ElementsAre(0x1p-8));
  EXPECT_THAT(alibi_slopes(6), ElementsAre(0x1p-2, 0x1p-4, 0x1p-6, 0x1p-8, 0x1p-1, 0x1p-3));
  EXPECT_THAT(alibi_slopes(12).at(8), FloatEq(std::sqrt(0.5F)));
}

TEST(Fill, StylesCountLogicalRowsAndColumns) {
  const auto filled = [](Style style, const Shape& shape, const Padding::Block& block) {
    Tensor tensor(shape);
    fill(tensor, {.style = style}, Padding(shape, {1, 1, 6, 6}, {block}));
    return values_of(tensor);
  };
  const Shape row{1, 1, 1, 6, Element::kFp32};
  const Shape column{1, 1, 4, 1, Element::kFp32};
  EXPECT_THAT(filled(Style::kColumnMod4, row, {0, 0, 1, 5, 0, 0}),
              ElementsAre(0, 1, 2, 3, 0, IsNan()));
  EXPECT_THAT(filled(Style::kRowMod4, column, {0, 1, 3, 1, 0, 3}), ElementsAre(IsNan(), 3, 0, 1));
  EXPECT_THAT(filled(Style::kOnes, column, {0, 0, 4, 1, 0, 0}), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(filled(Style::kZeros, column, {0, 0, 4, 1, 0, 0}), ElementsAre(0, 0, 0, 0));
}

// The bounds below are five standard errors of 2^20 draws.
TEST(Fill, NormalHasTheMomentsAndTailsOfAGaussian) {
  const std::vector<float> values = drawn({Init::kNormal, 1, 0});
  EXPECT_NEAR(mean_of(values, [](double x) { return x; }), 0, 0.005);
  EXPECT_NEAR(mean_of(values, [](double x) { return x * x; }), 1, 0.007);
  EXPECT_NEAR(mean_of(values, [](double x) { return x * x * x * x; }), 3, 0.05);
  EXPECT_NEAR(mean_of(values, [](double x) { return x < -1; }), 0.158655, 0.0018);
  EXPECT_NEAR(mean_of(values, [](double x) { return std::abs(x) > 4; }), 6.33e-5, 3.9e-5);
}

TEST(Fill, UniformCoversZeroToOne) {
  const std::vector<float> values = drawn({Init::kUniform, 1, 0});
  EXPECT_EQ(mean_of(values, [](double x) { return x >= 0 && x < 1; }), 1);
  EXPECT_NEAR(mean_of(values, [](double x) { return x < 0.25; }), 0.25, 0.0022);
  EXPECT_NEAR(mean_of(values, [](double x) { return x; }), 0.5, 0.0015);
}

TEST(Fill, Fp8RangeIsUniformUpTo448) {
  const std::vector<float> values = drawn({Init::kFp8Range, 1, 0});
  EXPECT_EQ(mean_of(values, [](double x) { return std::abs(x) <= 448; }), 1);
  EXPECT_NEAR(mean_of(values, [](double x) { return x < -224; }), 0.25, 0.0022);
  EXPECT_NEAR(mean_of(values, [](double x) { return x > 224; }), 0.25, 0.0022);
}

TEST(Fill, UniformIntegersAreMinusTwoToTwo) {
  std::map<float, double> shares;
  for (const float value : drawn({Init::kUniformInteger, 1, 0})) shares[value] += 0x1p-20;
  EXPECT_EQ(shares.size(), 5);
  for (const int value : {-2, -1, 0, 1, 2}) EXPECT_NEAR(shares[float(value)], 0.2, 0.002);
}

TEST(Fill, NormalIntegersAreRoundedGaussians) {
  const std::vector<float> values = drawn({Init::kNormalInteger, 1, 0});
  EXPECT_EQ(mean_of(values, [](double x) { return x == std::floor(x); }), 1);
  EXPECT_NEAR(mean_of(values, [](double x) { return x == 0; }), 0.382925, 0.0024);
  EXPECT_NEAR(mean_of(values, [](double x) { return x; }), 0, 0.0051);
}

TEST(Fill, TrigonometricIsAUnitSineOfThePositionHoweverFar) {
  const std::vector<float> x = drawn({Init::kTrigonometric, 1, 0}, 7100, std::uint64_t{1} << 50);
  for (std::size_t i = 1; i + 1 < x.size(); ++i) {
    ASSERT_NEAR(x[i - 1] + x[i + 1], 2 * std::cos(1.0) * x[i], 2e-6);
  }
  EXPECT_NEAR(correlation(x, x), 0.5, 1e-3);
}

TEST(Fill, SeedsStreamsAndFarPositionsAreUncorrelated) {
  const std::vector<float> base = drawn({Init::kNormal, 1, 0});
  EXPECT_NEAR(correlation(base, drawn({Init::kNormal, 2, 0})), 0, 0.005);
  EXPECT_NEAR(correlation(base, drawn({Init::kNormal, 1, 1})), 0, 0.005);
  EXPECT_NEAR(correlation(base, drawn({Init::kNormal, 0, 1})), 0, 0.005);
  for (const std::uint64_t first : {std::uint64_t{1}, std::uint64_t{1} << 32}) {
    EXPECT_NEAR(correlation(base, drawn({Init::kNormal, 1, 0}, base.size(), first)), 0, 0.005);
  }
}

TEST(Fill, ValuesDoNotDependOnLayoutOrThreads) {
  const Source source{Init::kNormal, 7, 3};
  const int threads = omp_get_max_threads();
  for (const auto& [layout, count] : {std::pair(Layout::kBhsd, 1), std::pair(Layout::kBshd, 3)}) {
    Tensor tensor({2, 3, 401, 40, Element::kFp32, layout});
    omp_set_num_threads(count);
    fill(tensor, source, Padding(tensor.shape()));
    omp_set_num_threads(threads);
    EXPECT_TRUE(values_of(tensor) == drawn(source, tensor.shape().elements()));
  }
}

TEST(GuardedBuffer, IsAlignedAndNoticesOneByteOnEitherSide) {
  const auto host = open_host();
  GuardedBuffer buffer(*host, 1002);
  std::byte* const data = buffer.contents().data();
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(data) % 256, 0);
  std::memset(data, 0, 1002);
  EXPECT_EQ(buffer.breach(), std::nullopt);
  data[1002] = std::byte{0};
  EXPECT_THAT(buffer.breach(), Optional(std::string("at byte 1 past its end")));
  buffer.poison_all();
  data[-3] = std::byte{0};
  EXPECT_THAT(buffer.breach(), Optional(std::string("at byte 3 before its start")));
}

TEST(HostDevice, FingerprintSeesEveryByteAndTheirOrder) {
  const auto host = open_host();
  const Allocation memory(*host, 21);
  const Region bytes = memory.region();
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = std::byte(i);
  const std::uint64_t original = host->fingerprint(bytes);
  for (std::byte& byte : bytes) {
    byte ^= std::byte{0x40};
    EXPECT_NE(host->fingerprint(bytes), original);
    byte ^= std::byte{0x40};
  }
  EXPECT_EQ(host->fingerprint(bytes), original);
  std::swap_ranges(&bytes[0], &bytes[8], &bytes[8]);
  EXPECT_NE(host->fingerprint(bytes), original);
}

}  // namespace
}  // namespace fmha
