#pragma once

#include <cstdint>

#include "common/portability.hpp"

namespace fmha::kernels {

enum class Element { kFp16, kBf16 };

inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kLog2E = 1.4426950408889634F;
inline constexpr float kLn2 = 0.6931471805599453F;
inline constexpr unsigned kWholeWarp = 0xffffffffU;

// Rounds two values to nearest even; `low` lands at the lower address.
template <Element Type>
FMHA_DEVICE uint32_t pack(float low, float high) {
  uint32_t pair;
  if constexpr (Type == Element::kFp16) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  }
  return pair;
}

template <Element Type>
FMHA_DEVICE float2 unpack(uint32_t pair) {
  if constexpr (Type == Element::kFp16) {
    float2 values;
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2;"
        "cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(values.x), "=f"(values.y)
        : "r"(pair));
    return values;
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
  }
}

FMHA_DEVICE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

FMHA_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % 32); }

// Tells the compiler that a value is the same in all lanes, so that it and what follows from it
// can live in uniform registers.
FMHA_DEVICE int uniform(int value) { return __shfl_sync(kWholeWarp, value, 0); }

FMHA_DEVICE int warp_index() { return uniform(static_cast<int>(threadIdx.x / 32)); }

}  // namespace fmha::kernels
