#include "run/append_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <numbers>

#include "operands/rotation.hpp"

namespace fmha {
namespace {

// Rounding errs evenly within half a step, which is sqrt(3) sigma. A little more allows for
// float32.
constexpr double kRoundingSigma = 0.5 / std::numbers::sqrt3;  // in steps
constexpr double kMaxRoundingZ = std::numbers::sqrt3 * (1 + 0x1p-8);

// The nearest other number is half a step away or more, and so twice what `judge` lets pass.
constexpr double kCopySigma = 0.25 / kMaxZ;

float sigma_of(const Shape& shape, double stored, double steps) {
  const double sigma = steps * spacing_at(shape.element, stored) * shape.scale;
  return std::max(static_cast<float>(sigma), FLT_MIN);
}

reference::Expected expect_copy(const Tensor& source) {
  const Shape& shape = source.shape();
  reference::Expected want;
  want.batch = shape.batch;
  want.heads = shape.heads;
  want.rows = shape.rows;
  want.columns = shape.columns;
  want.value = std::make_unique_for_overwrite<double[]>(shape.elements());
  want.sigma = std::make_unique_for_overwrite<float[]>(shape.elements());
  for_each_chunk(shape, [&](const Chunk& chunk) {
    source.read_rows(chunk.first_row, chunk.values);
    std::int64_t index = chunk.first_element;
    for (const float value : chunk.values) {
      want.value[index] = value;
      want.sigma[index++] = sigma_of(shape, value / shape.scale, kCopySigma);
    }
  });
  return want;
}

void expect_turned(const Operands& operands, reference::Expected& want) {
  const Shape& shape = operands[Role::kKNew].shape();
  const double largest = largest_of(shape.element);
  for_each_turned_row(operands, Role::kKNew, [&](std::int64_t row, std::span<const double> turned) {
    std::int64_t index = row * shape.columns;
    for (const double exact : turned.first(operands.problem().rotary_dim)) {
      const double stored = std::clamp(exact, -largest, largest);
      want.value[index] = stored * shape.scale;
      want.sigma[index++] = sigma_of(shape, stored, kRoundingSigma);
    }
  });
}

}  // namespace

Verdict judge_appended(const Operands& operands, Role role) {
  const Problem& p = operands.problem();
  const bool of_keys = role == Role::kKCache;
  reference::Expected want = expect_copy(operands[of_keys ? Role::kKNew : Role::kVNew]);
  if (of_keys && p.rotary_dim > 0) expect_turned(operands, want);

  Verdict verdict = judge(name_of(role), operands[role], want, {p.prec, false, std::nullopt});
  if (!verdict.check.passed || verdict.check.max_z <= kMaxRoundingZ) return verdict;
  verdict.check.passed = false;
  verdict.message = fmt::format(
      "{} is further from RoPE's result than one rounding to nearest (max z {:.3g}, above {:.3g})",
      name_of(role), verdict.check.max_z, kMaxRoundingZ);
  return verdict;
}

double append_check_bytes(const Problem& problem) {
  const std::int64_t elements = std::max(shape_of(problem, Role::kKCache).elements(),
                                         shape_of(problem, Role::kVCache).elements());
  return static_cast<double>(elements) * (sizeof(double) + sizeof(float));
}

}  // namespace fmha
