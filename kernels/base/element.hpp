#pragma once

#include <cstdint>

#include "base/portability.hpp"

namespace fmha::kernels {

enum class Element { kFp16, kBf16, kE4m3, kE5m2 };  // as fmha_type

FMHA_HOST_DEVICE constexpr bool is_fp8(Element type) {
  return type == Element::kE4m3 || type == Element::kE5m2;
}

FMHA_HOST_DEVICE constexpr float largest_of(Element type) {
  return type == Element::kE4m3 ? 448 : 57344;
}

inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kLog2E = 1.4426950408889634F;
inline constexpr float kLn2 = 0.6931471805599453F;

FMHA_HOST_DEVICE bool is_finite(float value) { return __builtin_fabsf(value) < kInfinity; }

// Values that move as one access.
template <class Value, int Count>
struct alignas(sizeof(Value) * Count) Vector {
  Value values[Count];

  FMHA_HOST_DEVICE Value& operator[](int index) { return values[index]; }
  FMHA_HOST_DEVICE Value operator[](int index) const { return values[index]; }
};

using Piece = Vector<uint32_t, 4>;  // eight 16-bit values

// To nearest even, for targets with no instruction for it.
FMHA_HOST_DEVICE uint32_t round_to_bf16(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  return __builtin_isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

FMHA_HOST_DEVICE Vector<float, 2> unpack_bf16(uint32_t pair) {
  return {{__builtin_bit_cast(float, pair << 16), __builtin_bit_cast(float, pair & 0xffff0000U)}};
}

}  // namespace fmha::kernels
