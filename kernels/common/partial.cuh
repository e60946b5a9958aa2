// Attention over a part of the keys, and how the parts' results merge and are stored. A thread
// holds four columns of a row, or a multiple.
#pragma once

#include <cfloat>

#include "common/lse.hpp"
#include "target/fp8.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Normalised. One that has seen nothing holds zeros, and its LSE is -inf.
template <int Columns>
struct PartialOf {
  Vector<float, Columns> output = {};
  Lse lse;
};

using Partial = PartialOf<4>;

// All reads are in flight together. No product is left for a compiler to fuse, so every kernel that
// merges the same parts gets the same bits.
template <int Most, int Columns = 4, class Read>
FMHA_DEVICE PartialOf<Columns> merge_partials(int count, Read read) {
  PartialOf<Columns> parts[Most];
  FMHA_UNROLL
  for (int i = 0; i < Most; ++i) {
    if (i < count) parts[i] = read(i);
  }
  float top = -FLT_MAX;
  FMHA_UNROLL
  for (const auto& part : parts) top = fast_max(top, part.lse.offset);
  Vector<float, Columns> output{};
  float sum = 0;
  FMHA_UNROLL
  for (const auto& part : parts) {
    const float weight = fast_exp2(part.lse.under(top) * kLog2E);
    sum += weight;
    FMHA_UNROLL
    for (int i = 0; i < Columns; ++i) output[i] = fused(weight, part.output[i], output[i]);
  }
  FMHA_UNROLL
  for (int i = 0; i < Columns; ++i) output[i] *= fast_inverse(fast_max(sum, FLT_MIN));
  return {output, {top, fused(fast_log2(sum), kLn2, 0)}};
}

// To a tensor of `type`, unless that is `fp32`. The offset counts its elements.
FMHA_DEVICE void store_four(void* tensor, int64_t offset, Element type, bool fp32,
                            const Vector<float, 4>& o) {
  if (fp32) {
    static_cast<Vector<float, 4>*>(tensor)[offset / 4] = o;
  } else if (is_fp8(type)) {
    static_cast<uint32_t*>(tensor)[offset / 4] = pack_codes(type, o[0], o[1], o[2], o[3]);
  } else {
    static_cast<Vector<uint32_t, 2>*>(tensor)[offset / 4] = {
        {pack_wide(type, o[0], o[1]), pack_wide(type, o[2], o[3])}};
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
