#include "backends/cpu/pass.hpp"

#include <cmath>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <string>

#include "fmha/boundary.hpp"
#include "variant/features.hpp"

namespace fmha::cpu {
namespace {

Scales scales_of(const fmha_problem& problem, const float* given) {
  if (!backends::is_fp8(problem.input_type) && problem.fp8_kv == 0) return {};
  if (given == nullptr) throw std::invalid_argument("8-bit inputs need their scales");
  const float v = given[problem.v_in_k != 0 ? FMHA_SCALE_K : FMHA_SCALE_V];
  if (problem.fp8_kv != 0) return {.k = given[FMHA_SCALE_K], .v = v};
  return {given[FMHA_SCALE_Q], given[FMHA_SCALE_K], v, given[FMHA_SCALE_O], given[FMHA_SCALE_DO]};
}

Factors factors_of(const fmha_problem& problem, bool has_any, const float* given,
                   fmha_strides strides) {
  if (problem.scaling == FMHA_PER_TENSOR || !has_any) return {};
  if (given == nullptr)
    throw std::invalid_argument("`scaling` needs the scales of each 8-bit input");
  if (problem.scaling != FMHA_PER_BLOCK) strides.row = 0;
  return {given, strides};
}

// The scale's sign is applied before them.
std::uint32_t score_changes(const fmha_problem& problem) {
  return kernels::features_needed(problem, false) & kernels::kScoreChanges &
         ~FMHA_FEATURE_NEGATIVE_SCALE;
}

}  // namespace

float positive_and_finite(double x) {
  using Limits = std::numeric_limits<float>;
  return static_cast<float>(std::clamp<double>(std::abs(x), Limits::min(), Limits::max()));
}

double log_of_sum(double a, double b) {
  if (std::isinf(a) || std::isinf(b)) return a < b ? b : a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

Pass::Pass(const fmha_problem& problem, const backends::Sequences& sequences,
           const fmha_buffers& buffers, int threads)
    : problem(problem),
      sequences(sequences),
      buffers(buffers),
      threads(threads),
      q{buffers.q, {problem.input_type, problem.q, problem.d}},
      k{buffers.k, {backends::key_type(problem), problem.k, problem.d, problem.fp8_latent != 0}},
      v{problem.v_in_k != 0 ? buffers.k : buffers.v,
        {k.format.type, problem.v_in_k != 0 ? problem.k : problem.v, problem.d_v,
         k.format.is_latent}},
      group(problem.h / problem.h_k),
      wide_type(backends::wide_type(problem.input_type)),
      scales(scales_of(problem, buffers.scales)),
      q_factors(factors_of(problem, problem.fp8_kv == 0 && problem.scaling != FMHA_PER_PAGE,
                           buffers.q_scales, problem.q_scale)),
      k_factors(factors_of(problem, true, buffers.k_scales, problem.k_scale)),
      v_factors(problem.v_in_k != 0 ? k_factors
                                    : factors_of(problem, true, buffers.v_scales, problem.v_scale)),
      product_scale(problem.scale * scales.q * scales.k),
      has_slope((score_changes(problem) & ~kernels::kScoreTerms) != 0),
      rescores(score_changes(problem) != 0),
      drops(problem.drop_256ths > 0),
      drop_gain(256.0F / static_cast<float>(256 - problem.drop_256ths)),
      sign(static_cast<float>((problem.scale > 0) - (problem.scale < 0))),
      exact_scale(rescores ? 1 : std::abs(product_scale)),
      scale(positive_and_finite(exact_scale)),
      scale_log2(positive_and_finite(exact_scale * std::numbers::log2e)) {
  const auto require = [](bool needed, const void* buffer, const char* name) {
    if (needed && buffer == nullptr) throw std::invalid_argument(name + std::string(" is null"));
  };
  const bool has_entries = problem.mask_rows > 0 && problem.mask_columns > 0;
  require(kernels::reads_tensor(problem.pattern) && has_entries, buffers.mask, "`mask`");
  require(problem.topk > 0 && problem.b > 0 && problem.s > 0, buffers.indices, "`indices`");
  require(problem.has_sinks != 0 && problem.h > 0, buffers.sinks, "`sinks`");
  require(problem.write_dsinks != 0 && problem.direction == FMHA_BACKWARD && problem.h > 0,
          buffers.dsinks, "`dsinks`");
}

Sequence Pass::sequence(std::int64_t index) const {
  const fmha_sequence rows = sequences[index];
  const bool masked = kernels::has_limits(problem);
  const std::int64_t surplus = rows.keys - rows.queries;
  const std::int64_t shift = problem.mask_alignment == FMHA_TOP_LEFT ? 0 : surplus;
  return {rows, index, Band(problem, rows, shift), shift, masked ? shift : surplus};
}

}  // namespace fmha::cpu
