// A mask answers two questions. Which blocks of columns are empty, partial or full for some rows:
// those outside `reached` are empty, and those inside `interior` full. And whether a row `sees` a
// column, which variant/mask.cuh asks for a warp's scores at once.
//
// Every mask is a band about the diagonal, and so is its transpose, which lets forward (queries
// against keys) and backward (keys against queries) share this code.
#pragma once

#include "base/portability.hpp"
#include "fmha/backend.h"

namespace fmha::kernels {

// Lengths stay below this, so that the sum of two fits an int with a tile to spare.
inline constexpr int kMaxLength = 1'000'000'000;

constexpr bool has_mask(const fmha_problem& p) { return p.mask_left >= 0 || p.mask_right >= 0; }

// A half-open range of blocks.
struct Blocks {
  int first;
  int end;

  FMHA_HOST_DEVICE constexpr int count() const { return end - first; }

  FMHA_HOST_DEVICE constexpr bool contains(int block) const {
    return block >= first && block < end;
  }
};

// Row i of a `rows` by `columns` matrix sees the columns from i + low to i + high.
struct Band {
  int rows;
  int columns;
  int low;
  int high;

  FMHA_HOST_DEVICE constexpr Band transposed() const { return {columns, rows, -high, -low}; }

  FMHA_HOST_DEVICE constexpr int first_column(int row) const {
    return row + low > 0 ? row + low : 0;
  }

  // One past the last. At most first_column(row) where the row sees nothing.
  FMHA_HOST_DEVICE constexpr int end_column(int row) const {
    const int end = row + high + 1;
    return end < columns ? end : columns;
  }

  // For a row that exists.
  FMHA_HOST_DEVICE constexpr bool sees(int row, int column) const {
    return column >= first_column(row) && column < end_column(row);
  }

  // The blocks of `width` columns that any of `count` rows sees.
  template <class Width>  // an int or a Divisor
  FMHA_HOST_DEVICE constexpr Blocks reached(int row, int count, Width width) const {
    const int first = first_column(row);
    const int end = end_column(smaller(row + count, rows) - 1);
    return first < end ? Blocks{first / width, ceil_div(end, width)} : Blocks{0, 0};
  }

  // The same, but rows that see nothing get one block, wholly hidden, so that a pipeline needs no
  // empty case.
  template <class Width>
  FMHA_HOST_DEVICE constexpr Blocks touched(int row, int count, Width width) const {
    const Blocks blocks = reached(row, count, width);
    return {blocks.first, larger(blocks.end, 1)};
  }

  FMHA_HOST_DEVICE constexpr bool shows_whole(int row, int count, int column, int width) const {
    return first_column(row + count - 1) <= column && column + width <= end_column(row);
  }

  // The blocks that all of `count` rows see whole, and that so need no mask.
  FMHA_HOST_DEVICE constexpr Blocks interior(int row, int count, int width) const {
    return {ceil_div(first_column(row + count - 1), width), end_column(row) / width};
  }
};

// A problem's mask, for sequences of any lengths.
struct MaskLimits {
  int left = 0;
  int right = 0;
  bool bottom_right = false;

  MaskLimits() = default;

  constexpr explicit MaskLimits(const fmha_problem& p)
      : left(reach(p.mask_left)),
        right(reach(p.mask_right)),
        bottom_right(p.mask_alignment == FMHA_BOTTOM_RIGHT) {}

  // Queries against keys. Both lengths are at most kMaxLength.
  FMHA_HOST_DEVICE constexpr Band band(int queries, int keys) const {
    const int shift = bottom_right ? keys - queries : 0;
    return {queries, keys, larger(shift - left, -queries), smaller(shift + right, keys)};
  }

 private:
  static constexpr int reach(int64_t limit) {
    return limit < 0 || limit > kMaxLength ? kMaxLength : static_cast<int>(limit);
  }
};

}  // namespace fmha::kernels
