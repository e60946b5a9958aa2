#include "backends/cudnn/support.hpp"

#include <fmt/core.h>

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "backends/boundary.hpp"

namespace fmha::cudnn {
namespace {

using backends::Unsupported;

// cuDNN compares positions in a window as floats, which are exact this far.
constexpr std::int64_t kMaxLength = std::int64_t{1} << 24;

std::int64_t shift_of(const fmha_problem& p) {
  return p.mask_alignment == FMHA_BOTTOM_RIGHT ? p.s_k - p.s : 0;
}

bool has_row_without_keys(const fmha_problem& p) {
  const bool first_is_blind = p.mask_right >= 0 && p.mask_right < -shift_of(p);
  const bool last_is_blind = p.mask_left >= 0 && p.mask_left < p.s + shift_of(p) - p.s_k;
  return first_is_blind || last_is_blind;
}

}  // namespace

void check_support(const fmha_problem& p, const fmha_options& options) {
  if (options.kernel != nullptr) {
    throw Unsupported(fmt::format("cuDNN picks its own kernel, and cannot run {}", options.kernel));
  }
  if (options.sm_count > 0) {
    throw Unsupported(
        fmt::format("cuDNN's attention has no cap on SMs; drop -sm-count={}", options.sm_count));
  }
  if ((p.input_type != FMHA_FP16 && p.input_type != FMHA_BF16) || p.output_type != p.input_type) {
    throw Unsupported("the cudnn backend takes fp16 or bf16, the same for inputs and outputs");
  }
  if (p.sequence_count != 0 || p.soft_cap != 0 || p.bias_kind != FMHA_NO_BIAS ||
      p.drop_256ths != 0 || p.deterministic != 0) {
    throw Unsupported(
        "the cudnn backend takes no sequences, soft cap, bias, dropout or determinism");
  }
  if (p.b < 1 || p.h < 1 || p.h_k < 1 || p.s < 1 || p.s_k < 2) {
    throw Unsupported(
        fmt::format("cuDNN needs at least one query and two keys, not -b={} -h={} -s={} -s_k={}",
                    p.b, p.h, p.s, p.s_k));
  }
  if (p.s > kMaxLength || p.s_k > kMaxLength) {
    throw Unsupported(fmt::format("the cudnn backend takes lengths up to {}, not -s={} -s_k={}",
                                  kMaxLength, p.s, p.s_k));
  }
  if (!(std::abs(p.scale) <= FLT_MAX)) {
    throw Unsupported(fmt::format("cuDNN takes a scale that fits fp32, not -scale={}", p.scale));
  }
  if (has_row_without_keys(p)) {
    throw Unsupported(fmt::format(
        "cuDNN needs every query to see a key, and this mask leaves some of -s={} with none of "
        "-s_k={}",
        p.s, p.s_k));
  }
}

DiagonalBand diagonal_band(const fmha_problem& p) {
  const std::int64_t shift = shift_of(p);
  const bool left_hides = p.mask_left >= 0 && p.mask_left < p.s - 1 + shift;
  const bool right_hides = p.mask_right >= 0 && p.mask_right < p.s_k - 1 - shift;
  DiagonalBand band;
  if (left_hides) band.left_bound = static_cast<int>(p.mask_left + 1);
  // A causal window keeps its right bound: older versions have no left bound without one.
  if (right_hides || (left_hides && p.mask_right == 0)) {
    band.right_bound = static_cast<int>(p.mask_right);
  }
  band.bottom_right = shift != 0 && (left_hides || right_hides);
  return band;
}

}  // namespace fmha::cudnn
