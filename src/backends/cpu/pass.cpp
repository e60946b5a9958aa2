#include "backends/cpu/pass.hpp"

#include <cmath>
#include <limits>
#include <numbers>

namespace fmha::cpu {
namespace {

float positive_and_finite(double x) {
  using Limits = std::numeric_limits<float>;
  return static_cast<float>(std::clamp<double>(std::abs(x), Limits::min(), Limits::max()));
}

}  // namespace

Pass::Pass(const fmha_problem& problem, const fmha_buffers& buffers, int threads)
    : problem(problem),
      buffers(buffers),
      threads(threads),
      band(problem),
      q{buffers.q, {problem.input_type, problem.q, problem.d}},
      k{buffers.k, {problem.input_type, problem.k, problem.d}},
      v{buffers.v, {problem.input_type, problem.v, problem.d_v}},
      group(problem.h / problem.h_k),
      sign(static_cast<float>((problem.scale > 0) - (problem.scale < 0))),
      scale(positive_and_finite(problem.scale)),
      scale_log2(positive_and_finite(problem.scale * std::numbers::log2e)) {}

}  // namespace fmha::cpu
