// Products with K and V that stay 8-bit codes in shared memory, and are widened to fp16 in
// registers.
//
// A factor is read as if each two neighbouring codes were one 16-bit value, so it covers 32
// columns and widens to two factors. That permutes the head dim. For K, Q is read in the same
// order. For V, the two factors have the even and the odd columns, and so has the output.
#pragma once

#include "portable/warp.cuh"
#include "target/fp8.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

inline constexpr int kCodeColumns = 32;

// Adds the products of `left(0)` with the low halves of the words, and of `left(1)` with the high.
template <Element Code, class Target, class Left>
FMHA_DEVICE void multiply_codes(Target sums, Left left, const Fragment<16>& codes) {
  FMHA_UNROLL
  for (int high = 0; high < 2; ++high) {
    Fragment<16> factor;
    FMHA_UNROLL
    for (int i = 0; i < factor.kCount; ++i)
      factor.pairs[i] = widen_to_fp16<Code>(high != 0 ? high_half(codes.pairs[i]) : codes.pairs[i]);
    multiply_add<Element::kFp16>(sums(high), left(high), factor);
  }
}

template <Element Code, int Keys, int Depth, class Source>
FMHA_DEVICE void add_scores(Accumulator<Keys>& scores, const Fragment<Depth>& queries,
                            Source keys) {
  FMHA_UNROLL
  for (int depth = 0; depth < Depth; depth += kCodeColumns) {
    FMHA_UNROLL
    for (int key = 0; key < Keys; key += 16) {
      multiply_codes<Code>(
          [&](int /*high*/) { return &scores[key * 16 / kLanes]; },
          [&](int high) { return &queries.pairs[(depth + 16 * high) * 8 / kLanes]; },
          read_factor<Side::kRight, Sum::kOverColumns>(keys, key, depth / 2));
    }
  }
}

template <Element Code, int Columns, int Keys, class Source>
FMHA_DEVICE void add_values(Accumulator<Columns>& output, const Fragment<Keys>& probs,
                            Source values) {
  FMHA_UNROLL
  for (int key = 0; key < Keys; key += 16) {
    FMHA_UNROLL
    for (int column = 0; column < Columns; column += kCodeColumns) {
      Fragment<16> codes = read_factor<Side::kRight, Sum::kOverRows>(values, column / 2, key);
      FMHA_UNROLL
      for (uint32_t& word : codes.pairs) word = swap_middle_codes(word);
      multiply_codes<Code>([&](int high) { return &output[(column + 16 * high) * 16 / kLanes]; },
                           [&](int /*high*/) { return &probs.pairs[key * 8 / kLanes]; }, codes);
    }
  }
}

// Calls visit(low, high, column) for each four neighbouring columns that the lane holds of a Q or
// an output in this order. `low` and `high` are the indices of the accumulator's pairs.
template <int Columns, class Visit>
FMHA_DEVICE void for_own_fours(Visit visit) {
  constexpr int kPairs = Fragment<16>::kCount;
  FMHA_UNROLL
  for (int column = 0; column < Columns; column += kCodeColumns) {
    FMHA_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const int low = column / 16 * kPairs + i;
      visit(low, low + kPairs, column + 2 * (lane_column() + Accumulator<16>::column_of(2 * i)));
    }
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
