// The scales of an fp8 cache, and Q for the fp16 products of one that is widened.
#pragma once

#include "common/wide_queries.cuh"
#include "hopper/tile_rows.cuh"

namespace fmha::kernels::hopper {

// These take a tile's products, and its output, to true values.
FMHA_DEVICE float product_unit(const PagedParams& params, const Work& work) {
  const Scales& scales = params.scales;
  return scales.of_query(work.sequence, work.head, work.kv_head, 0) * scales.of(FMHA_SCALE_K) *
         scales.k.at(work.sequence, work.kv_head, 0);
}

FMHA_DEVICE float output_unit(const PagedParams& params, const Work& work) {
  const Scales& scales = params.scales;
  return scales.of(FMHA_SCALE_V) * scales.v.at(work.sequence, work.kv_head, 0) *
         fast_inverse(scales.of(FMHA_SCALE_O));
}

// From an Fp8Fragment in the first half of the registers.
template <int Columns>
FMHA_DEVICE void widen_codes(Fragment<Columns>& queries) {
  const int lane = afresh(lane_index());
  const int giver = lane / 4 * 4 + lane % 4 / 2;
#pragma unroll
  for (int i = queries.kCount - 1; i >= 0; --i) {
    const uint32_t codes =
        __shfl_sync(kWholeWarp, queries.pairs[i / 4 * 2 + i % 2], giver + (i & 2));
    queries.pairs[i] = widen_to_fp16<Element::kE4m3>(codes >> lane % 2 * 16);
  }
}

// Takes a warp's rows, as they were in memory, to fp16. Gives what takes each row's
// products to true ones.
template <int Columns>
FMHA_DEVICE void widen_queries(const PagedParams& params, const Work& work,
                               Fragment<Columns>& queries, float (&units)[2]) {
  units[0] = units[1] = product_unit(params, work);
  if (params.input_type == Element::kBf16) {
    fit_to_fp16(queries, units);
  } else if (params.input_type == Element::kE4m3) {
    widen_codes(queries);
  }
}

}  // namespace fmha::kernels::hopper
