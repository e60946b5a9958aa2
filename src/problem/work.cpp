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

Diagonals visible_diagonals(const Problem& p) {
  const Wide shift = p.mask.alignment == Alignment::kBottomRight ? Wide{p.s_k} - p.s : 0;
  return {p.mask.left < 0 ? -Wide{p.s} : shift - p.mask.left,
          p.mask.right < 0 ? Wide{p.s_k} : shift + p.mask.right};
}

// The sum of min(x, cap) for x from 1 to n.
Wide capped_triangle(Wide n, Wide cap) {
  if (n <= 0) return 0;
  const Wide rising = std::min(n, cap);
  return rising * (rising + 1) / 2 + (n - rising) * cap;
}

// Row i has clamp(i + diagonal + 1, 0, s_k) keys with j - i <= diagonal.
Wide scores_up_to(const Problem& p, Wide diagonal) {
  return capped_triangle(p.s + diagonal, p.s_k) - capped_triangle(diagonal, p.s_k);
}

double visible_keys(const Problem& p) {
  if (p.s == 0) return 0;
  const auto [first, last] = visible_diagonals(p);
  const Wide keys = std::min<Wide>(p.s + last, p.s_k) - std::max<Wide>(first, 0);
  return static_cast<double>(std::max<Wide>(keys, 0));
}

double real(std::int64_t size) { return static_cast<double>(size); }

}  // namespace

double softmax_scale(const Problem& problem) {
  return problem.scale != 0 ? problem.scale : 1 / std::sqrt(real(problem.d));
}

double visible_scores(const Problem& problem) {
  const auto [first, last] = visible_diagonals(problem);
  return static_cast<double>(scores_up_to(problem, last) - scores_up_to(problem, first - 1));
}

double flop_count(const Problem& problem) {
  const double d = real(problem.d);
  const double d_v = real(problem.d_v);
  const double products = problem.direction == Direction::kForward ? d + d_v : 3 * d + 2 * d_v;
  return 2 * products * visible_scores(problem) * real(problem.b) * real(problem.h);
}

double byte_count(const Problem& problem) {
  constexpr double kElementBytes = 2;
  constexpr double kLseBytes = 4;
  const double rows = real(problem.b) * real(problem.h) * real(problem.s);
  const double keys = real(problem.b) * real(problem.h_k) * visible_keys(problem);
  const double q_k_v_o = (rows + keys) * (real(problem.d) + real(problem.d_v)) * kElementBytes;
  if (problem.direction == Direction::kBackward) return 2 * q_k_v_o + rows * kLseBytes;
  return q_k_v_o + (problem.lse ? rows * kLseBytes : 0);
}

}  // namespace fmha
