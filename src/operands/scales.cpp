#include "operands/scales.hpp"

#include <algorithm>
#include <array>

#include "fmha/backend.h"

namespace fmha {
namespace {

double range_flag(const Problem& p, Role role) {
  if (role == Role::kQ) return p.range_q;
  if (role == Role::kK) return p.range_k;
  return role == Role::kV ? p.range_v : 0;
}

// An output is a mean of V's rows, which only dropout enlarges.
float output_scale(const Problem& p, float v_scale) {
  if (!has_8_bit_output(p.prec) || !p.squant) return 1;
  if (p.range_o > 0) return scale_for(output_element(p.prec), p.range_o);
  return static_cast<float>(v_scale / keep_probability(p));
}

}  // namespace

std::optional<double> given_range(const Problem& problem, Role role) {
  const double range = fixed_range(problem, range_flag(problem, role));
  return range > 0 ? std::optional(range) : std::nullopt;
}

float scale_for(Element element, double range) {
  constexpr double kLeast = 0x1p-60;  // so that the product of two is still a normal float
  return range > 0 ? static_cast<float>(std::max(range / largest_of(element), kLeast)) : 1;
}

void share_scales(Operands& operands) {
  const Problem& p = operands.problem();
  std::array<float, FMHA_SCALE_COUNT> scales{};
  scales[FMHA_SCALE_Q] = operands[Role::kQ].scale();
  scales[FMHA_SCALE_K] = operands[Role::kK].scale();
  scales[FMHA_SCALE_V] = operands[Role::kV].scale();
  scales[FMHA_SCALE_O] = output_scale(p, scales[FMHA_SCALE_V]);
  scales[FMHA_SCALE_DO] = p.direction == Direction::kBackward ? operands[Role::kDo].scale() : 1;
  operands[Role::kScales].write_rows(0, scales);
  operands[Role::kO].set_scale(scales[FMHA_SCALE_O]);
  if (p.s_knew == 0) return;
  for (const Role role : {Role::kKNew, Role::kKCache})
    operands[role].set_scale(scales[FMHA_SCALE_K]);
  for (const Role role : {Role::kVNew, Role::kVCache})
    operands[role].set_scale(scales[FMHA_SCALE_V]);
}

}  // namespace fmha
