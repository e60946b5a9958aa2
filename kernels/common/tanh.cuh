#pragma once

#include "target/target.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// kFast may err as much as fp16 rounds.
enum class Accuracy : uint8_t { kFast, kFull };

// NVIDIA's instruction is good to 2^-11 of the value, and the rest to 2^-20.
template <Accuracy Level>
FMHA_DEVICE float tanh_of(float x) {
#ifdef __CUDACC__
  if constexpr (Level == Accuracy::kFast) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
  }
#endif
  const float square = x * x;
  const float series =
      fused(fused(fused(62.0F / 2835, square, -17.0F / 315), square, 2.0F / 15), square, -1.0F / 3);
  const float far = fused(fast_inverse(fast_exp2(smaller(x, 20.0F) * (2 * kLog2E)) + 1), -2, 1);
  return square < 0.09F ? fused(x * square, series, x) : far;
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
