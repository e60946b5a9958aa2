#include "tensors/fill.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "device/hash.hpp"

namespace fmha {
namespace {

// The x that N(0,1) stays below with this probability.
float normal_quantile(double probability) {
  double x = 0;
  double step = 8;
  for (int bit = 0; bit < 26; ++bit) {
    step /= 2;
    x += std::erfc(-x / std::numbers::sqrt2) / 2 < probability ? step : -step;
  }
  return static_cast<float>(x);
}

// N(0,1) by inversion. Interpolating between tabled quantiles is several times faster than a
// logarithm and a sine. The two unbounded cells are computed outright, so the tails are whole.
class NormalTable {
 public:
  NormalTable() {
    for (std::uint32_t i = 1; i < kCells; ++i) edges_[i] = normal_quantile(double(i) / kCells);
  }

  float operator()(std::uint32_t bits) const {
    const std::uint32_t cell = bits / kCellWidth;
    if (cell == 0 || cell == kCells - 1) return normal_quantile((bits + 0.5) * 0x1p-32);
    const float within = static_cast<float>(bits % kCellWidth) / kCellWidth;
    return std::fma(within, edges_[cell + 1] - edges_[cell], edges_[cell]);
  }

 private:
  static constexpr std::uint32_t kCells = 1 << 13;
  static constexpr std::uint32_t kCellWidth = 1 << 19;
  std::array<float, kCells> edges_{};
};

// Turns 32 random bits into each value.
void draw(std::uint64_t key, std::uint64_t position, std::span<float> values, auto convert) {
  for (float& value : values) {
    value = convert(static_cast<std::uint32_t>(hash_at(key, position++) >> 32));
  }
}

// sin(position + phase). Angles count 2^-64 turns, so that wrapping reduces them exactly.
void wave(std::uint64_t phase, std::uint64_t position, std::span<float> values) {
  constexpr std::uint64_t kRadian = 0x28BE60DB9391054A;
  for (float& value : values) {
    const auto angle = static_cast<std::int64_t>(phase + position++ * kRadian);
    value = std::sin(static_cast<float>(static_cast<double>(angle) * std::numbers::pi * 0x1p-63));
  }
}

}  // namespace

void generate(const Source& source, std::uint64_t first, std::span<float> values) {
  static const NormalTable normal;
  const std::uint64_t key = hash_at(hash_at(source.seed, 0), source.stream);
  switch (source.init) {
    case Init::kNormal:
      return draw(key, first, values, [](std::uint32_t bits) { return normal(bits); });
    case Init::kNormalInteger:
      return draw(key, first, values, [](std::uint32_t bits) { return std::rint(normal(bits)); });
    case Init::kUniform:
      return draw(key, first, values,
                  [](std::uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; });
    case Init::kUniformInteger:
      return draw(key, first, values,
                  [](std::uint32_t bits) { return static_cast<float>(bits % 5) - 2; });
    case Init::kTrigonometric:
      return wave(key, first, values);
  }
}

void fill(Tensor& tensor, const Source& source) {
  for_each_chunk(tensor.shape(), [&](const Chunk& chunk) {
    generate(source, chunk.first_element, chunk.values);
    tensor.write_rows(chunk.first_row, chunk.values);
  });
}

bool is_zero_mean(Init init) {
  return init == Init::kNormal || init == Init::kNormalInteger || init == Init::kUniformInteger;
}

}  // namespace fmha
