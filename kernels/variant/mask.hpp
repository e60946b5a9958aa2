// A mask answers two questions. Which blocks of columns are empty, partial or full for some rows:
// those outside `reached` are empty, and those inside `interior` full. And whether a row `sees` a
// column, which variant/mask.cuh asks for a warp's scores at once.
//
// Most masks are a band about the diagonal, and so is their transpose, which lets forward (queries
// against keys) and backward (keys against queries) share this code. variant/pattern.hpp has the
// others.
#pragma once

#include "base/portability.hpp"
#include "fmha/backend.h"

namespace fmha::kernels {

// Lengths stay below this, so that the sum of two fits an int with a tile to spare.
inline constexpr int kMaxLength = 1'000'000'000;

constexpr bool has_limits(const fmha_problem& p) { return p.mask_left >= 0 || p.mask_right >= 0; }
constexpr bool has_sink_keys(const fmha_problem& p) { return p.sink_keys > 0 && p.mask_left >= 0; }

// Whether the mask is more than a band.
constexpr bool has_pattern(const fmha_problem& p) {
  return has_sink_keys(p) || p.chunk > 0 || p.pattern != FMHA_NO_PATTERN;
}

FMHA_HOST_DEVICE constexpr bool reads_tensor(fmha_pattern pattern) { return pattern >= FMHA_TREE; }

constexpr bool has_mask(const fmha_problem& p) { return has_limits(p) || has_pattern(p); }

// Neighbouring rows are a thin line of a grid, and few of a tile's scores are then visible. So a
// kernel may take the rows in another order, in which 128 of them are a patch of the grid.
inline constexpr int kPatchWidth = 16;
inline constexpr int kPatchHeight = 8;

constexpr bool fits_patches(const fmha_problem& p) {
  const int64_t width = p.pattern_sizes[0];
  return p.pattern == FMHA_NEIGHBOURS && width % kPatchWidth == 0 &&
         width <= smaller(p.s, p.s_k) / kPatchHeight && !has_limits(p) && p.chunk == 0 &&
         p.batch_invariant == 0;
}

// Half-open, and empty unless first < end.
struct Range {
  int first;
  int end;

  FMHA_HOST_DEVICE constexpr int count() const { return larger(end - first, 0); }

  FMHA_HOST_DEVICE constexpr bool contains(int value) const {
    return value >= first && value < end;
  }

  FMHA_HOST_DEVICE constexpr Range operator&(Range other) const {
    return {larger(first, other.first), smaller(end, other.end)};
  }
};

using Blocks = Range;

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

// A problem's mask, or the hull of its pattern, for sequences of any lengths.
struct MaskLimits {
  int left = 0;
  int right = 0;
  bool bottom_right = false;

  MaskLimits() = default;

  constexpr explicit MaskLimits(const fmha_problem& p)
      : left(smaller(reach(has_sink_keys(p) ? -1 : p.mask_left), pattern_reach(p))),
        right(smaller(reach(p.mask_right), pattern_reach(p))),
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

  // Top-left, a query may lie any way below the grid.
  static constexpr int pattern_reach(const fmha_problem& p) {
    const bool in_grid = p.pattern == FMHA_NEIGHBOURS && p.mask_alignment == FMHA_BOTTOM_RIGHT;
    const int moved = fits_patches(p) ? 2 * kPatchHeight : 0;
    const int64_t of_square =
        (int64_t{reach(p.pattern_sizes[1] - 1)} + moved) * (int64_t{reach(p.pattern_sizes[0])} + 1);
    return smaller(reach(p.chunk - 1), reach(in_grid ? of_square : -1));
  }
};

}  // namespace fmha::kernels
