// The definitions of docs/reference/features.md, one score at a time.
#include <algorithm>
#include <cmath>
#include <span>

#include "reference/dropout.hpp"
#include "sample.hpp"

namespace fmha::reference::testing {
namespace {

Index floor_of(Index x, Index divisor) { return x / divisor - (x % divisor < 0 ? 1 : 0); }

// The square starts centred, and takes a step inwards for as long as it sticks out.
bool in_square(Index x, Index centre, Index side, Index extent) {
  Index first = centre - side / 2;
  while (first + side > extent) --first;
  while (first < 0) ++first;
  return first <= x && x < first + side;
}

}  // namespace

bool Part::sees(Index i, Index j) const {
  const Index p = i + shift;
  return (x.left < 0 || p - j <= x.left || j < x.sink_keys) && (x.right < 0 || j - p <= x.right) &&
         (x.chunk == 0 || floor_of(j, x.chunk) == floor_of(p, x.chunk)) && fits_pattern(i, j) &&
         is_listed(i, j);
}

bool Part::is_listed(Index i, Index j) const {
  const Index row = (batch * x.h_k + head / (x.h / x.h_k)) * x.s + first_query + i;
  return x.topk == 0 ||
         std::ranges::count(std::span(x.indices).subspan(row * x.topk, x.topk), j) > 0;
}

bool Part::fits_pattern(Index i, Index j) const {
  const auto entry = [&](Index owner, Index row, Index column) {
    return row >= 0 && row < x.mask.rows && column < x.mask.columns &&
           x.mask(owner * x.h + head, row, column) != 0;
  };
  const Index p = i + shift, a = x.pattern_a, b = x.pattern_b;
  switch (x.pattern) {
    case Pattern::Kind::kPrefix:
      return j < a || j <= p;
    case Pattern::Kind::kAnswers:
      return j < a || floor_of(j - a, b) == floor_of(p - a, b);
    case Pattern::Kind::kNeighbours:
      return p >= 0 && in_square(j % a, p % a, b, a) &&
             in_square(j / a, p / a, b, (keys + a - 1) / a);
    case Pattern::Kind::kTree:
      return j < shift || entry(sequence, i, j - shift);
    case Pattern::Kind::kBlocks:
      return entry(sequence, floor_of(p, a), j / a);
    case Pattern::Kind::kElements:
      return entry(batch, first_query + i, j);
    default:
      return true;
  }
}

double Part::sink() const { return x.has_sinks ? x.sinks[head] : -HUGE_VAL; }

double Part::bias(Index i, Index j) const {
  if (x.bias_owner == Owner::kNone) return 0;
  return x.bias((batch * x.h + head) % x.bias.heads, first_query + i, j);
}

double Part::slope() const {
  if (x.slope_owner == Owner::kNone) return 0;
  return x.slopes[x.slope_owner == Owner::kEntry ? sequence * x.h + head : head];
}

double Part::distance(Index i, Index j) const {
  return static_cast<double>(std::abs(i + alibi_shift - j));
}

bool Part::keeps(Index i, Index j) const {
  if (x.drop_256ths == 0) return true;
  // Of every 16, numbers 2 g, 2 g + 1, 2 g + 8 and 2 g + 9 are the slots of group g.
  constexpr std::array kGroup = {0, 0, 1, 1, 2, 2, 3, 3, 0, 0, 1, 1, 2, 2, 3, 3};
  constexpr std::array kSlot = {0, 1, 0, 1, 0, 1, 0, 1, 2, 3, 2, 3, 2, 3, 2, 3};
  const auto group = [&](Index n) { return n / 16 * 4 + kGroup[n % 16]; };
  const auto groups = [](Index n) { return (n + 15) / 16 * 4; };
  const Index row = (sequence * x.h + head) * groups(x.longest_queries) + group(i);
  const Words drawn = philox(row * groups(x.longest_keys) + group(j), x.drop_offset, x.drop_seed);
  return static_cast<std::uint8_t>(drawn.at[kSlot[i % 16]] >> 8 * kSlot[j % 16]) <
         256 - x.drop_256ths;
}

}  // namespace fmha::reference::testing
