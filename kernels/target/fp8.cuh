// Between the fp8 types and wider ones. Widening is exact, and keeps NaN and e5m2's infinities.
// Rounding is to nearest even and saturates, infinities too; NaN becomes 0x7f. The first value of
// several is always in the lowest bits.
#pragma once

#include "target/target.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
#define FMHA_CONVERTS_8_BITS
#endif

namespace fmha::kernels {
inline namespace FMHA_TARGET {

using Codes = Vector<uint32_t, 2>;  // eight fp8 values

FMHA_DEVICE uint32_t float_bits(float value) { return __builtin_bit_cast(uint32_t, value); }
FMHA_DEVICE float bits_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }

// In this form ptxas lets the conversion itself pick the half.
FMHA_DEVICE uint32_t high_half(uint32_t word) {
#ifdef __CUDA_ARCH__
  uint16_t half;
  asm("mov.b32 {_, %0}, %1;" : "=h"(half) : "r"(word));
  return half;
#else
  return word >> 16;
#endif
}

// Of four codes, puts the first and third in the low half, and the others in the high one.
FMHA_DEVICE uint32_t swap_middle_codes(uint32_t codes) {
#ifdef __CUDA_ARCH__
  return __byte_perm(codes, 0, 0x3120);
#else
  return (codes & 0xff0000ffU) | (codes >> 8 & 0xff00) | (codes << 8 & 0xff0000);
#endif
}

// What the result of codes_as_fp16 must be multiplied by.
#ifdef FMHA_CONVERTS_8_BITS
FMHA_DEVICE constexpr float fp16_unit(Element /*type*/) { return 1; }
#else
FMHA_DEVICE constexpr float fp16_unit(Element type) { return type == Element::kE4m3 ? 256 : 1; }
#endif

template <Element Type>
FMHA_DEVICE uint32_t codes_as_fp16(uint32_t codes) {
  static_assert(is_fp8(Type));
#ifdef __CUDA_ARCH__
  const uint32_t spread = __byte_perm(codes, 0, 0x1404);
#else
  const uint32_t spread = (codes & 0xff) << 8 | (codes & 0xff00) << 16;
#endif
  if constexpr (Type == Element::kE5m2) return spread;
#ifdef FMHA_CONVERTS_8_BITS
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16_t>(codes)));
  return halves;
#else
  // Only NaN carries into the exponent's top bit.
  const uint32_t magnitudes = (spread & 0x7f007f00) >> 1;
  const uint32_t nans = (magnitudes + 0x00800080) & 0x40004000;
  return (spread & 0x80008000) | magnitudes | nans;
#endif
}

// Widens the two codes in the low half of `codes`.
template <Element Type>
FMHA_DEVICE Vector<float, 2> unpack_codes(uint32_t codes) {
  const auto values = unpack<Element::kFp16>(codes_as_fp16<Type>(codes));
  if constexpr (fp16_unit(Type) == 1) return values;
  return {{values[0] * fp16_unit(Type), values[1] * fp16_unit(Type)}};
}

// The same, as a pair of fp16.
template <Element Type>
FMHA_DEVICE uint32_t widen_to_fp16(uint32_t codes) {
  if constexpr (fp16_unit(Type) == 1) return codes_as_fp16<Type>(codes);
#ifdef __CUDA_ARCH__
  constexpr uint32_t kUnits = 0x5c005c00;  // 256, twice
  uint32_t halves;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(halves) : "r"(codes_as_fp16<Type>(codes)), "r"(kUnits));
  return halves;
#else
  const auto values = unpack_codes<Type>(codes);
  return pack<Element::kFp16>(values[0], values[1]);
#endif
}

// The same, as a pair of bf16.
template <Element Type>
FMHA_DEVICE uint32_t widen_pair(uint32_t codes) {
  const auto values = unpack_codes<Type>(codes);
  const uint32_t low = float_bits(values[0]);
  const uint32_t high = float_bits(values[1]);
#ifdef __CUDA_ARCH__
  return __byte_perm(low, high, 0x7632);
#else
  return low >> 16 | (high & 0xffff0000U);
#endif
}

// To bf16.
template <Element Type>
FMHA_DEVICE Piece widen(Codes codes) {
  return {{widen_pair<Type>(codes[0]), widen_pair<Type>(high_half(codes[0])),
           widen_pair<Type>(codes[1]), widen_pair<Type>(high_half(codes[1]))}};
}

// For targets with no instruction for it.
template <Element Type>
FMHA_DEVICE uint32_t round_to_code(float value) {
  constexpr uint32_t kFraction = Type == Element::kE4m3 ? 3 : 2;
  constexpr uint32_t kRebias = Type == Element::kE4m3 ? 127 - 7 : 127 - 15;
  constexpr uint32_t kDropped = 23 - kFraction;
  constexpr uint32_t kSmallestNormal = (kRebias + 1) << 23;
  // A float whose last place is the smallest subnormal, so that an addition does the rounding.
  constexpr uint32_t kAnchor = kSmallestNormal + (kDropped << 23);

  const uint32_t bits = float_bits(value);
  const uint32_t size = smaller(bits & 0x7fffffff, float_bits(largest_of(Type)));
  const float anchored = bits_float(size) + bits_float(kAnchor);
  const uint32_t rounded = size + ((1U << (kDropped - 1)) - 1) + (size >> kDropped & 1);
  const uint32_t code = size < kSmallestNormal ? float_bits(anchored) - kAnchor
                                               : (rounded >> kDropped) - (kRebias << kFraction);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7f : code | (bits >> 24 & 0x80);
}

// Two codes, in the low half of the result.
template <Element Type>
FMHA_DEVICE uint32_t pack_codes(float low, float high) {
  static_assert(is_fp8(Type));
#ifdef FMHA_CONVERTS_8_BITS
  uint16_t pair;
  if constexpr (Type == Element::kE4m3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  }
  return pair;
#else
  return round_to_code<Type>(low) | round_to_code<Type>(high) << 8;
#endif
}

template <Element Type>
FMHA_DEVICE uint32_t pack_codes(float first, float second, float third, float fourth) {
  const uint32_t low = pack_codes<Type>(first, second);
  const uint32_t high = pack_codes<Type>(third, fourth);
#ifdef __CUDA_ARCH__
  uint32_t four;  // in this form ptxas merges the halves as it converts
  asm("mov.b32 %0, {%1, %2};"
      : "=r"(four)
      : "h"(static_cast<uint16_t>(low)), "h"(static_cast<uint16_t>(high)));
  return four;
#else
  return low | high << 16;
#endif
}

// The same for types that are known only at run time.

FMHA_DEVICE uint32_t pack_wide(Element type, float low, float high) {
  return type == Element::kFp16 ? pack<Element::kFp16>(low, high) : pack<Element::kBf16>(low, high);
}

FMHA_DEVICE Vector<float, 2> unpack_codes(Element type, uint32_t codes) {
  return type == Element::kE4m3 ? unpack_codes<Element::kE4m3>(codes)
                                : unpack_codes<Element::kE5m2>(codes);
}

FMHA_DEVICE uint32_t widen_pair(Element type, uint32_t codes) {
  return type == Element::kE4m3 ? widen_pair<Element::kE4m3>(codes)
                                : widen_pair<Element::kE5m2>(codes);
}

FMHA_DEVICE Piece widen(Element type, Codes codes) {
  return type == Element::kE4m3 ? widen<Element::kE4m3>(codes) : widen<Element::kE5m2>(codes);
}

FMHA_DEVICE uint32_t pack_codes(Element type, float low, float high) {
  return type == Element::kE4m3 ? pack_codes<Element::kE4m3>(low, high)
                                : pack_codes<Element::kE5m2>(low, high);
}

FMHA_DEVICE uint32_t pack_codes(Element type, float first, float second, float third,
                                float fourth) {
  return type == Element::kE4m3 ? pack_codes<Element::kE4m3>(first, second, third, fourth)
                                : pack_codes<Element::kE5m2>(first, second, third, fourth);
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
