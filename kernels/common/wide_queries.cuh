// Q as fp16, for products with an fp8 cache that is widened to that.
#pragma once

#include "common/fragment.cuh"
#include "target/fp8.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// From bf16. A power of two takes each row's largest to fp16's last binade but one. What then loses
// bits is below 2^-31 of that, which an fp32 sum loses too. Infinities and NaN stay what they are.
// This gives that power for one of the lane's rows, and its inverse goes into `unit`.
template <int Columns>
FMHA_DEVICE float fitting_factor(const Fragment<Columns>& queries, int half, float& unit) {
  constexpr uint32_t kExponent = 0x7f800000;
  constexpr uint32_t kTop = 14 << 23;
  constexpr uint32_t kOne = 127 << 23;
  float largest = 0x1p-112F;  // so that both factors are normal
  FMHA_UNROLL
  for (int i = half; i < queries.kCount; i += kHalves) {
    const auto pair = unpack_bf16(queries.pairs[i]);
    largest = fast_max(largest, fast_max(__builtin_fabsf(pair[0]), __builtin_fabsf(pair[1])));
  }
  const uint32_t back = (float_bits(row_max(largest)) & kExponent) - kTop;
  unit *= bits_float(back);
  return bits_float(2 * kOne - back);
}

FMHA_DEVICE uint32_t fit_pair(uint32_t values, float factor) {
  const auto pair = unpack_bf16(values);
  return pack<Element::kFp16>(pair[0] * factor, pair[1] * factor);
}

template <int Columns>
FMHA_DEVICE void fit_to_fp16(Fragment<Columns>& queries, float (&unit)[kHalves]) {
  FMHA_UNROLL
  for (int half = 0; half < kHalves; ++half) {
    const float factor = fitting_factor(queries, half, unit[half]);
    FMHA_UNROLL
    for (int i = half; i < queries.kCount; i += kHalves)
      queries.pairs[i] = fit_pair(queries.pairs[i], factor);
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
