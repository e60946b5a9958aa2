// Masks that are no band: sink keys, chunks and the patterns of the C interface. A sequence's Band
// is then their hull. This file says what one row sees. variant/pattern.cuh applies that to a
// warp's scores, and schedule/mask_lister.cuh to whole blocks.
#pragma once

#include "common/divisor.hpp"
#include "variant/mask.hpp"

namespace fmha::kernels {

struct SequenceView {
  int index;
  int batch;        // of its queries
  int first_query;  // in the tensors
  int queries;
  int keys;
};

// The columns of `span` that are not in `hole`.
struct Reach {
  Range span;
  Range hole;

  FMHA_HOST_DEVICE constexpr int count_in(Range columns) const {
    return (span & columns).count() - (span & hole & columns).count();
  }
};

// The part of a grid of positions that a row sees.
struct Box {
  Range x;
  Range y;
};

// One head's entries of the tensor `mask`, for one sequence.
struct MaskEntries {
  const uint8_t* data;
  int query_offset;  // these take a query and a key to the tensor's axes, before the division
  int key_offset;
};

// With `Transposed` a row is a key, and its columns are queries.
struct Pattern {
  fmha_pattern kind = FMHA_NO_PATTERN;
  int bottom_right = 0;
  int sink_keys = 0;
  int left = 0;  // of the window beside them
  int has_chunks = 0;
  Divisor chunk;
  int size = 0;  // of the prefix or the prompt, or a square's side
  Divisor unit;  // an answer, a row of the grid, or the side of what one entry stands for
  int has_patches = 0;
  Divisor stripe;  // the rows of a line of patches across the grid
  struct {
    const uint8_t* data;
    int64_t batch, head, row;
    int rows, columns;
  } tensor = {};

  static constexpr Pattern of(const fmha_problem& p) {
    const auto cut = [](int64_t value) {
      return static_cast<int>(smaller<int64_t>(value, kMaxLength));
    };
    const int first = cut(p.pattern_sizes[0]);
    const int second = cut(p.pattern_sizes[1]);
    Pattern made;
    made.kind = p.pattern;
    made.bottom_right = p.mask_alignment == FMHA_BOTTOM_RIGHT ? 1 : 0;
    made.sink_keys = has_sink_keys(p) ? cut(p.sink_keys) : 0;
    made.left = cut(p.mask_left);
    made.has_chunks = p.chunk > 0 ? 1 : 0;
    if (p.chunk > 0) made.chunk = Divisor(cut(p.chunk));
    made.size = p.pattern == FMHA_NEIGHBOURS ? second : first;
    if (p.pattern == FMHA_ANSWERS) made.unit = Divisor(second);
    if (p.pattern == FMHA_NEIGHBOURS || p.pattern == FMHA_BLOCK_MASK) made.unit = Divisor(first);
    made.has_patches = fits_patches(p) ? 1 : 0;
    if (fits_patches(p)) made.stripe = Divisor(first * kPatchHeight);
    if (made.has_tensor()) {
      made.tensor = {nullptr,    p.mask.batch,     p.mask.head,
                     p.mask.row, cut(p.mask_rows), cut(p.mask_columns)};
    }
    return made;
  }

  void bind(const fmha_buffers& buffers) { tensor.data = buffers.mask; }

  FMHA_HOST_DEVICE constexpr bool has_tensor() const { return reads_tensor(kind); }
  FMHA_HOST_DEVICE constexpr bool differs_by_head() const { return tensor.head != 0; }

  FMHA_HOST_DEVICE int shift(const Band& band) const {
    return bottom_right != 0 ? band.columns - band.rows : 0;
  }

  // By all but a grid and a tensor. `band` is queries against keys, also if Transposed.
  template <bool Transposed>
  FMHA_HOST_DEVICE Reach reach(const Band& band, int row) const {
    const int own = Transposed ? row : row + shift(band);
    Range span{-kMaxLength, kMaxLength};  // of positions
    Range hole{0, 0};
    if (sink_keys != 0) {
      if (!Transposed) hole = {sink_keys, own - left};
      if (Transposed && own >= sink_keys) span.end = smaller(own + left + 1, kMaxLength);
    }
    if (has_chunks != 0) span = span & (own < 0 ? Range{0, 0} : part_of(own, 0, chunk));
    if (kind == FMHA_PREFIX) {
      if (!Transposed) span.end = smaller(span.end, larger(size, own + 1));
      if (Transposed && own >= size) span.first = larger(span.first, own);
    } else if (kind == FMHA_ANSWERS) {
      const Range answer = own < size ? Range{size, size} : part_of(own, size, unit);
      if (!Transposed) {
        hole = {size, answer.first};
        span.end = smaller(span.end, answer.end);
      } else if (own >= size) {
        span = span & answer;
      }
    }
    if (Transposed) span = {span.first - shift(band), span.end - shift(band)};
    const Band hull = Transposed ? band.transposed() : band;
    return {span & Range{hull.first_column(row), row < hull.rows ? hull.end_column(row) : 0}, hole};
  }

  // Of the row that lies `further` along the same line of the grid.
  template <bool Transposed>
  FMHA_HOST_DEVICE Box box(const Band& band, int row, int further = 0) const {
    const int own = Transposed ? row : row + shift(band);
    if (own < 0) return {};
    const int x = own % unit + further;
    return {side<Transposed>(x, unit.value()) & Range{0, unit.value()},
            side<Transposed>(own / unit, ceil_div(band.columns, unit))};
  }

  // Calls visit(y, column of its x = 0) for the rows of the grid that have any of these columns.
  template <bool Transposed, class Visit>
  FMHA_HOST_DEVICE void for_grid_rows(const Band& band, Range columns, Visit visit) const {
    const int offset = Transposed ? shift(band) : 0;
    int y = larger(columns.first + offset, 0) / unit;
    FMHA_ROLLED
    for (int start = y * unit.value() - offset; start < columns.end; start += unit.value())
      visit(y++, start);
  }

  // For a kernel that takes patches, whose tiles count places instead of rows. Whole stripes of
  // self-attention go patch by patch, and the rest keep their order.
  FMHA_HOST_DEVICE bool is_in_patch(const Band& band, int place) const {
    return has_patches != 0 && band.rows == band.columns && place / stripe < band.rows / stripe;
  }

  FMHA_HOST_DEVICE int row_at(const Band& band, int place) const {
    if (!is_in_patch(band, place)) return place;
    const Box patch = patch_at(place, kPatchWidth);
    return patch.y.first * unit.value() + patch.x.first + place % kPatchWidth;
  }

  // Of `count` places within one patch.
  FMHA_HOST_DEVICE Box patch_at(int place, int count) const {
    const unsigned line = static_cast<unsigned>(place % stripe) / kPatchWidth;
    const int x = static_cast<int>(line / kPatchHeight) * kPatchWidth;
    const int y = place / stripe * kPatchHeight + static_cast<int>(line % kPatchHeight);
    return {{x, x + kPatchWidth}, {y, y + count / kPatchWidth}};
  }

  FMHA_HOST_DEVICE MaskEntries entries(const SequenceView& sequence, int head) const {
    const int moved = shift({sequence.queries, sequence.keys, 0, 0});
    const bool is_dense = kind == FMHA_ELEMENT_MASK;
    return {tensor.data + (is_dense ? sequence.batch : sequence.index) * tensor.batch +
                head * tensor.head,
            is_dense ? sequence.first_query : (kind == FMHA_TREE ? 0 : moved),
            kind == FMHA_TREE ? -moved : 0};
  }

  // Null where the tensor has no row for the query.
  FMHA_HOST_DEVICE const uint8_t* row_of(const MaskEntries& entries, int query) const {
    const int moved = query + entries.query_offset;
    if (moved < 0 || moved / unit >= tensor.rows) return nullptr;
    return entries.data + moved / unit * tensor.row;
  }

  FMHA_HOST_DEVICE bool allows(const MaskEntries& entries, int query, int key) const {
    const int moved = key + entries.key_offset;
    const uint8_t* const row = row_of(entries, query);
    return moved < 0 || (row != nullptr && moved / unit < tensor.columns && row[moved / unit] != 0);
  }

 private:
  // Of the equal parts from `origin` on, the one that has a position.
  static FMHA_HOST_DEVICE Range part_of(int position, int origin, const Divisor& length) {
    const int first = position - (position - origin) % length;
    return {first, first + length.value()};
  }

  // Along an axis of the grid. A square is moved inwards, so a key near a border is seen by all
  // the queries between it and that border.
  template <bool Transposed>
  FMHA_HOST_DEVICE Range side(int at, int extent) const {
    const int half = size / 2;
    if (Transposed)
      return {at < size ? 0 : at - half, at >= extent - size ? kMaxLength : at + half + 1};
    const int first = larger(smaller(at - half, extent - size), 0);
    return {first, first + size};
  }
};

}  // namespace fmha::kernels
