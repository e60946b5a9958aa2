#include "backends/cpu/codes.hpp"

#include <algorithm>
#include <cmath>

namespace fmha::cpu {
namespace {

constexpr int kSign = 0x80;
constexpr int kNan = 0x7f;

struct Layout {
  int fraction_bits;
  int least_exponent;  // of the normal numbers
  int largest_code;
};

constexpr Layout layout_of(fmha_type type) {
  return type == FMHA_E4M3 ? Layout{3, -6, 0x7e} : Layout{2, -14, 0x7b};
}

std::array<float, 256> tabulate(fmha_type type) {
  const auto [bits, least, largest] = layout_of(type);
  std::array<float, 256> values = {};
  for (int code = 0; code < kSign; ++code) {
    const int binade = std::max((code >> bits) - 1, 0);
    values[code] = std::ldexp(static_cast<float>(code - (binade << bits)), least + binade - bits);
    if (code > largest) values[code] = type == FMHA_E5M2 && code == largest + 1 ? INFINITY : NAN;
    values[kSign + code] = -values[code];
  }
  return values;
}

}  // namespace

const std::array<float, 256>& values_of_codes(fmha_type type) {
  static const std::array kTables = {tabulate(FMHA_E4M3), tabulate(FMHA_E5M2)};
  return kTables[type == FMHA_E4M3 ? 0 : 1];
}

std::uint8_t nearest_code(fmha_type type, float x) {
  if (std::isnan(x)) return kNan;
  const auto [bits, least, largest] = layout_of(type);
  const float size = std::min(std::abs(x), values_of_codes(type)[largest]);
  const int exponent = size == 0 ? least : std::max(std::ilogb(size), least);
  // A significand that rounds up to the next power of 2 carries into the exponent.
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, bits - exponent)));
  return static_cast<std::uint8_t>(((exponent - least) << bits) + steps +
                                   (std::signbit(x) ? kSign : 0));
}

}  // namespace fmha::cpu
