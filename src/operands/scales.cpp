#include "operands/scales.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "fmha/backend.h"
#include "operands/sequence_rows.hpp"
#include "tensors/fill.hpp"

namespace fmha {
namespace {

static_assert(kScaleBlockRows == FMHA_SCALE_BLOCK);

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

float largest_scale(const Tensor& tensor) {
  return tensor.scale() * (tensor.factors().empty() ? 1 : std::ranges::max(tensor.factors()));
}

// Calls visit(row of the input, its place in the role that holds the factors).
void for_each_factor(const Problem& p, Role role, auto visit) {
  const SequenceRows rows(p, role);
  const ScaleGrid grid = scale_grid(p, role);
  rows.for_each([&](const SequenceRows::Row& row) {
    visit(row.stored, p.scaling == Scaling::kPage
                          ? row.stored / p.page_block_size
                          : grid.index(row.sequence, row.head, rows.heads(), row.index));
  });
}

void spread_factors(const Problem& p, Role role, const std::vector<float>& table, Tensor& tensor) {
  std::vector<float> factors(tensor.shape().total_rows(), 1);
  for_each_factor(p, role, [&](std::int64_t row, std::int64_t at) { factors[row] = table[at]; });
  tensor.set_factors(std::move(factors));
}

// A power of two, so that its product with a factor is exact however a kernel forms it.
float common_part(float scale) { return std::ldexp(1.0F, std::ilogb(scale)); }

}  // namespace

std::optional<double> given_range(const Problem& problem, Role role) {
  const double range = fixed_range(problem, range_flag(problem, role));
  return range > 0 ? std::optional(range) : std::nullopt;
}

float scale_for(Element element, double range) {
  constexpr double kLeast = 0x1p-60;  // so that the product of two is still a normal float
  return range > 0 ? static_cast<float>(std::max(range / largest_of(element), kLeast)) : 1;
}

void draw_scales(const Problem& problem, Role role, float least, Tensor& tensor) {
  const std::optional<Role> holder = factors_of(problem, role);
  tensor.set_scale(holder ? common_part(least) : least);
  if (!holder) return;
  float start = 0;
  generate({Init::kUniform, problem.seed, static_cast<std::uint64_t>(*holder)}, 0, {&start, 1});
  std::vector<float> table(shape_of(problem, *holder).elements());
  for (std::size_t n = 0; n < table.size(); ++n) {
    const double share = std::fmod(start + static_cast<double>(n) * std::numbers::phi, 1.0);
    table[n] = static_cast<float>(least / tensor.scale() * std::exp2(2 * share));
  }
  spread_factors(problem, role, table, tensor);
}

void fit_scales(const Problem& problem, Role role, const std::vector<float>& needs,
                Tensor& tensor) {
  const float most = needs.empty() ? 0 : std::ranges::max(needs);
  const std::optional<Role> holder = factors_of(problem, role);
  tensor.set_scale(most > 0 ? most : 1);
  if (!holder) return;
  tensor.set_scale(common_part(tensor.scale()));
  std::vector<float> table(shape_of(problem, *holder).elements());
  for_each_factor(problem, role, [&](std::int64_t row, std::int64_t at) {
    table[at] = std::max(table[at], needs[row] / tensor.scale());
  });
  spread_factors(problem, role, table, tensor);
}

Tensor scales_in_order(const Operands& operands, Role role) {
  const ScaleGrid grid = scale_grid(operands.problem(), role);
  Tensor tensor({grid.sequences, grid.heads, grid.blocks, 1, Element::kFp32});
  std::vector<float> scales(tensor.shape().elements(), 1);
  const SequenceRows rows(operands.problem(), role);
  rows.for_each([&](const SequenceRows::Row& row) {
    scales[grid.index(row.sequence, row.head, rows.heads(), row.index)] =
        operands[role].scale_of(row.stored);
  });
  tensor.write_rows(0, scales);
  return tensor;
}

void share_factors(Operands& operands, Role role) {
  const std::optional<Role> holder = factors_of(operands.problem(), role);
  if (!holder) return;
  std::vector<float> table(operands[*holder].shape().elements(), 1);
  for_each_factor(operands.problem(), role, [&](std::int64_t row, std::int64_t at) {
    table[at] = operands[role].factors()[row];
  });
  operands[*holder].write_rows(0, table);
}

void share_scales(Operands& operands) {
  const Problem& p = operands.problem();
  std::array<float, FMHA_SCALE_COUNT> scales{};
  scales[FMHA_SCALE_Q] = operands[Role::kQ].scale();
  scales[FMHA_SCALE_K] = operands[Role::kK].scale();
  scales[FMHA_SCALE_V] = operands[values_of(p)].scale();
  scales[FMHA_SCALE_O] = output_scale(p, largest_scale(operands[values_of(p)]));
  scales[FMHA_SCALE_DO] = p.direction == Direction::kBackward ? operands[Role::kDo].scale() : 1;
  operands[Role::kScales].write_rows(0, scales);
  operands[Role::kO].set_scale(scales[FMHA_SCALE_O]);
  for (const Role role : {Role::kQ, Role::kK, Role::kV}) share_factors(operands, role);
}

}  // namespace fmha
