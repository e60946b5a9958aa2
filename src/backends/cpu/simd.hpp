// Arithmetic on one register of floats, in the compiler's vector types so that any target works.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <numbers>

#include "fmha/backend.h"

namespace fmha::cpu {

#ifdef __AVX2__
inline constexpr std::int64_t kLanes = 8;
#else
inline constexpr std::int64_t kLanes = 4;
#endif

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));

inline Words bits_of(Floats x) { return std::bit_cast<Words>(x); }
inline Floats from_bits(Words x) { return std::bit_cast<Floats>(x); }

inline Floats splat(float x) { return x - Floats{}; }

inline Floats load(const float* from) {
  Floats x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

inline void store(Floats x, float* to) { std::memcpy(to, &x, sizeof x); }

// Both give `x` when it is NaN.
inline Floats at_least(Floats x, Floats bound) { return bound > x ? bound : x; }
inline Floats at_most(Floats x, Floats bound) { return bound < x ? bound : x; }

// 2^x for x <= 0, to a few units in the last place, subnormal results included.
inline Floats exp2(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  constexpr float kUnderflow = -151;
  const Floats bounded = at_least(x, splat(kUnderflow));
  const Floats shifted = bounded + kRounder;
  const Floats fraction = bounded - (shifted - kRounder);

  const Floats y = fraction * std::numbers::ln2_v<float>;
  Floats series = splat(1.0F / 720);
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * y + term;
  }

  // The power is 2^64 too large, so that it is a normal number. It is zeroed rather than left to
  // underflow, which would cost a microcode assist for every masked score.
  const Floats power = from_bits((bits_of(shifted) + (127 + 64)) << 23);
  return series * (x <= kUnderflow ? Floats{} : power) * 0x1p-64F;
}

struct Capped {
  Floats value, slope;
};

// cap tanh(x / cap) and its derivative, each to a few units in its own last place.
inline Capped soft_cap(Floats x, float cap) {
  const Floats y = x / cap;
  const Floats size = at_least(y, -y);
  const Floats decay = exp2(size * (-2 * std::numbers::log2e_v<float>));
  const Floats inverse = 1 / (1 + decay);
  const Floats far = (y < 0 ? decay - 1 : 1 - decay) * inverse * cap;
  // Near 0 that difference cancels, and five levels of tanh's continued fraction serve instead.
  const Floats z = y * y;
  const Floats near = x * ((945 + z * (105 + z)) / (945 + z * (420 + z * 15)));
  return {size < 0.75F ? near : far, 4 * decay * inverse * inverse};
}

inline constexpr std::uint32_t kSignBit = 0x80000000;
inline constexpr std::uint32_t kExponentBits = 0x7f800000;
inline constexpr std::uint32_t kFp16Rebias = (127 - 15) << 23;
inline constexpr float kFp16MinNormal = 0x1p-14F;

// The nearest value of a 16-bit type, ties to even, still as floats. In fp16, sizes from `overflow`
// on become infinite.
inline Floats round_to(fmha_type type, Floats x, float overflow = 65520) {
  const Words bits = bits_of(x);
  const Floats size = from_bits(bits & ~kSignBit);
  if (type == FMHA_BF16) {
    const Words rounded = (bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff0000;
    return size <= kInfinity ? from_bits(rounded) : splat(std::numeric_limits<float>::quiet_NaN());
  }
  // A float 2^13 times as large has fp16's spacing, so adding it does the rounding.
  const Floats binade = at_least(from_bits(bits & kExponentBits), splat(kFp16MinNormal));
  const Floats rounder = binade * 0x1p13F;
  const Floats rounded = size >= overflow ? splat(kInfinity) : (size + rounder) - rounder;
  return from_bits(bits_of(rounded) | (bits & kSignBit));
}

// The same for dS, which under a scaled loss passes fp16's range where the gradients do not.
inline Floats round_unbounded(fmha_type type, Floats x) { return round_to(type, x, kInfinity); }

inline Floats widen(fmha_type type, Halves halves) {
  const Words code = __builtin_convertvector(halves, Words);
  if (type == FMHA_BF16) return from_bits(code << 16);
  const Words normal = ((code & 0x7fff) << 13) + kFp16Rebias;
  const Floats value = from_bits(normal);
  // A subnormal code was read as 2^-15 (1 + m), and means 2^-14 m.
  const Floats finite = value < kFp16MinNormal ? value * 2 - kFp16MinNormal : value;
  const Words size = value >= 0x1p16F ? normal | kExponentBits : bits_of(finite);
  return from_bits(size | ((code << 16) & kSignBit));
}

inline Halves narrow(fmha_type type, Floats x) {
  const Words bits = bits_of(round_to(type, x));
  if (type == FMHA_BF16) return __builtin_convertvector(bits >> 16, Halves);
  const Floats size = from_bits(bits & ~kSignBit);
  const Floats as_normal = size < kFp16MinNormal ? (size + kFp16MinNormal) * 0.5F : size;
  const Words finite = (bits_of(as_normal) - kFp16Rebias) >> 13;
  const Words code = size < kInfinity ? finite : (bits >> 13) & 0x7fff;
  return __builtin_convertvector(code | ((bits & kSignBit) >> 16), Halves);
}

}  // namespace fmha::cpu
