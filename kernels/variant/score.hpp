// The changes to a score, from the product q . k to the softmax.
#pragma once

#include "common/element.hpp"
#include "variant/features.hpp"
#include "variant/mask.hpp"

namespace fmha::kernels {

// x = q . k, or tanh(q . k * inward) under a soft cap. Then x = x * unit + bias if `affine`.
// Otherwise the product by `unit` is left to the softmax, where it is free.
struct ScoreChanges {
  // For kernels that change no score.
  float scale;
  float scale_log2;

  float inward;  // 0 with no cap
  float unit;
  float to_log2;  // takes x to the exponent; positive
  int affine;

  fmha_bias bias_kind;
  int alibi_shifted;  // distances count from the bottom-right diagonal
  struct {
    const uint16_t* data;
    int64_t batch, head, row;
  } bias;
  const float* slopes;  // null without ALiBi
  int64_t slope_stride;

  // Why fp32 cannot hold the problem's scores, or kernels not read its bias; null if they can.
  static constexpr const char* refusal(const fmha_problem& p) {
    const auto fits = [](double x) { return larger(x, -x) >= 1e-18 && larger(x, -x) <= 1e18; };
    if (!fits(p.scale)) return "the magnitude of -scale must be from 1e-18 to 1e18";
    if (p.soft_cap != 0 && !fits(p.soft_cap)) {
      return "the magnitude of -logits_soft_cap must be from 1e-18 to 1e18";
    }
    if (p.bias_kind == FMHA_ELEMENTWISE_BIAS &&
        (p.bias.column != 1 || (p.write_dbias != 0 && p.dbias.column != 1))) {
      return "bias and dbias need contiguous rows";
    }
    return nullptr;
  }

  static constexpr ScoreChanges of(const fmha_problem& p) {
    constexpr double kPerLn2 = 1.4426950408889634;
    const bool capped = p.soft_cap != 0;
    const double unit = capped ? p.soft_cap : p.scale;
    const bool affine = p.bias_kind != FMHA_NO_BIAS || unit < 0;
    return {.scale = static_cast<float>(p.scale),
            .scale_log2 = static_cast<float>(p.scale * kPerLn2),
            .inward = capped ? static_cast<float>(p.scale / p.soft_cap) : 0,
            .unit = static_cast<float>(unit),
            .to_log2 = static_cast<float>((affine ? 1 : unit) * kPerLn2),
            .affine = affine ? 1 : 0,
            .bias_kind = p.bias_kind,
            .alibi_shifted = !has_mask(p) || p.mask_alignment == FMHA_BOTTOM_RIGHT ? 1 : 0,
            .bias = {nullptr, p.bias.batch, p.bias.head, p.bias.row},
            .slopes = nullptr,
            .slope_stride = p.alibi_stride};
  }

  void bind(const fmha_buffers& buffers) {
    if (bias_kind == FMHA_ELEMENTWISE_BIAS) bias.data = static_cast<const uint16_t*>(buffers.bias);
    if (bias_kind == FMHA_ALIBI) slopes = buffers.alibi_slopes;
  }
};

}  // namespace fmha::kernels
