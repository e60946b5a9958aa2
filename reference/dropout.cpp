#include "reference/dropout.hpp"

#include <algorithm>

#include "reference/layout.hpp"
#include "reference/sizes.hpp"

namespace fmha::reference {

void Dropout::fill(const Head& head, Range queries, Range keys, std::uint8_t* out,
                   Index pitch) const {
  // Four groups by four cover an aligned square of this side.
  constexpr Index kSide = 16;
  for (Index top = queries.begin / kSide * kSide; top < queries.end; top += kSide) {
    for (Index left = keys.begin / kSide * kSide; left < keys.end; left += kSide) {
      Words drawn[4][4];
      for (Index n = 0; n < 16; ++n) {
        drawn[n / 4][n % 4] = draw(head, group_of(top) + n / 4, group_of(left) + n % 4);
      }
      const Range rows = queries.offsets_in({top, top + kSide});
      const Range columns = keys.offsets_in({left, left + kSide});
      for (Index i = rows.begin; i < rows.end; ++i) {
        for (Index j = columns.begin; j < columns.end; ++j) {
          out[(top + i - queries.begin) * pitch + left + j - keys.begin] =
              keeps(drawn[group_of(i)][group_of(j)], slot_of(i), slot_of(j)) ? 1 : 0;
        }
      }
    }
  }
}

std::vector<std::uint8_t> keep_mask(const Attention& a) {
  constexpr Index kRows = 64;

  const Layout layout(a);
  const Index columns = layout.longest(Axis::kKeys);
  check_matrix(a, columns);
  std::vector<std::uint8_t> mask(a.b * a.h * a.s * columns);
  if (mask.empty()) return mask;

  const std::vector<Strip> strips = layout.strips(Axis::kQueries, kRows);
#pragma omp parallel for schedule(dynamic) if (std::ssize(mask) > kParallelElements)
  for (Index n = 0; n < std::ssize(strips) * a.h; ++n) {
    const auto [sequence, queries] = strips[n / a.h];
    const Head head = layout.head(Axis::kQueries, sequence, n % a.h);
    layout.dropout().fill(head, queries, {0, head.visibility.s_k},
                          &mask[head.query_row(queries.begin) * columns], columns);
  }
  return mask;
}

}  // namespace fmha::reference
