#include <algorithm>
#include <cmath>

#include "problem/problem.hpp"

namespace fmha {
namespace {

// Counts of scores are differences of large triangles, which a double would round.
using Wide = __int128_t;

// The visible values of j - i, both ends included.
struct Diagonals {
  Wide first, last;
};

// The lengths that count of `copies` equal sequences.
struct Shape {
  Wide queries, keys;
  double copies;
};

std::vector<Shape> shapes_of(const Problem& p) {
  std::vector<Shape> shapes;
  for (const Sequence& sequence : sequences_of(p)) {
    shapes.push_back({sequence.queries, sequence.keys, 1});
  }
  if (shapes.empty()) shapes.push_back({p.s, p.s_k, static_cast<double>(p.b)});
  return shapes;
}

Diagonals visible_diagonals(const Mask& mask, const Shape& shape) {
  const Wide shift = mask.alignment == Alignment::kBottomRight ? shape.keys - shape.queries : 0;
  return {mask.left < 0 ? -shape.queries : shift - mask.left,
          mask.right < 0 ? shape.keys : shift + mask.right};
}

// The sum of min(x, cap) for x from 1 to n.
Wide capped_triangle(Wide n, Wide cap) {
  if (n <= 0) return 0;
  const Wide rising = std::min(n, cap);
  return rising * (rising + 1) / 2 + (n - rising) * cap;
}

// Row i has clamp(i + diagonal + 1, 0, keys) keys with j - i <= diagonal.
Wide scores_up_to(const Shape& shape, Wide diagonal) {
  return capped_triangle(shape.queries + diagonal, shape.keys) -
         capped_triangle(diagonal, shape.keys);
}

double visible_scores(const Mask& mask, const Shape& shape) {
  const auto [first, last] = visible_diagonals(mask, shape);
  return static_cast<double>(scores_up_to(shape, last) - scores_up_to(shape, first - 1));
}

double visible_keys(const Mask& mask, const Shape& shape) {
  if (shape.queries == 0) return 0;
  const auto [first, last] = visible_diagonals(mask, shape);
  const Wide keys = std::min(shape.queries + last, shape.keys) - std::max<Wide>(first, 0);
  return static_cast<double>(std::max<Wide>(keys, 0));
}

// Of one head, over all sequences.
struct Totals {
  double queries = 0, visible_keys = 0, scores = 0, visible_scores = 0;
  double most_visible_scores = 0;  // in one sequence
};

Totals totals_of(const Problem& p) {
  Totals totals;
  for (const Shape& shape : shapes_of(p)) {
    const double visible = visible_scores(p.mask, shape);
    totals.queries += shape.copies * static_cast<double>(shape.queries);
    totals.visible_keys += shape.copies * visible_keys(p.mask, shape);
    totals.scores += shape.copies * static_cast<double>(shape.queries * shape.keys);
    totals.visible_scores += shape.copies * visible;
    totals.most_visible_scores = std::max(totals.most_visible_scores, visible);
  }
  return totals;
}

double real(std::int64_t size) { return static_cast<double>(size); }

constexpr double kElementBytes = 2;
constexpr double kFloatBytes = 4;

// A matrix that batch entries share counts as what the entry that reads most of it reads.
double bias_bytes(const Problem& p, const Totals& totals) {
  if (p.bias == Bias::kNone) return 0;
  if (!is_elementwise(p.bias)) {
    return real(p.h) * (p.bias == Bias::kAlibiPerEntry ? real(p.b) : 1) * kFloatBytes;
  }
  const bool shared = !p.group_mode && p.bias != Bias::kMatrixPerEntry;
  const double read = (shared ? totals.most_visible_scores : totals.visible_scores) *
                      (p.bias == Bias::kMatrix ? 1 : real(p.h));
  const bool writes = p.dbias && p.direction == Direction::kBackward;
  return (read + (writes ? totals.scores * real(p.h) : 0)) * kElementBytes;
}

}  // namespace

int drop_256ths(const Problem& problem) {
  if (problem.p_drop <= 0) return 0;
  return static_cast<int>(std::clamp(std::round(256 * problem.p_drop), 1.0, 255.0));
}

double keep_probability(const Problem& problem) { return (256 - drop_256ths(problem)) / 256.0; }

double softmax_scale(const Problem& problem) {
  return problem.scale != 0 ? problem.scale : 1 / std::sqrt(real(problem.d));
}

double visible_scores(const Problem& problem) { return totals_of(problem).visible_scores; }

double flop_count(const Problem& problem) {
  const double d = real(problem.d);
  const double d_v = real(problem.d_v);
  const double products = problem.direction == Direction::kForward ? d + d_v : 3 * d + 2 * d_v;
  return 2 * products * visible_scores(problem) * real(problem.h);
}

double byte_count(const Problem& problem) {
  const Totals totals = totals_of(problem);
  const bool backward = problem.direction == Direction::kBackward;
  const double rows = real(problem.h) * totals.queries;
  const double keys = real(problem.h_k) * totals.visible_keys;
  const double q_k_v_o = (rows + keys) * (real(problem.d) + real(problem.d_v)) * kElementBytes;
  const double lse = backward || problem.lse ? rows * kFloatBytes : 0;
  return (backward ? 2 : 1) * q_k_v_o + lse + bias_bytes(problem, totals);
}

}  // namespace fmha
