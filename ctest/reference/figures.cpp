#include "figures.hpp"

#include <cmath>

namespace fmha::reference::testing {
namespace {

double unit_roundoff(const Shape& shape) {
  if (shape.narrow != Narrow::kNone) return shape.narrow == Narrow::kE4m3 ? 0x1p-4 : 0x1p-3;
  return shape.element == Element::kFp16 ? 0x1p-11 : 0x1p-8;
}

}  // namespace

Errors judge(const Sample& sample, const Outputs& got, const Answer& want, Which which) {
  Errors errors;
  double judged = 0;
  double along = 0;
  double strength = 0;
  const std::size_t count = want.value[which].values.size();
  for (std::size_t n = 0; n < count; ++n) {
    const double value = want.value[which].values[n];
    const double sigma = want.sigma[which].values[n];
    if (std::isinf(sigma) || (std::isinf(value) && got[which].values[n] == value)) continue;
    const double z = (got[which].values[n] - value) / sigma;
    errors.max = std::isnan(z) ? HUGE_VAL : std::max(errors.max, std::abs(z));
    errors.rms += z * z;
    ++judged;
    along += z * value / sigma;
    strength += std::pow(value / sigma, 2);
  }
  errors.rms = std::sqrt(errors.rms / std::max(judged, 1.0));
  const double u = unit_roundoff(sample);
  const double leeway = along < 0 ? want.shrinkage[which] : want.growth[which];
  if (strength > 0) {
    const auto columns = static_cast<double>(want.value[which].columns);
    errors.slope = along / strength;
    errors.gain = (std::abs(errors.slope) - leeway - 6 * std::sqrt(columns / strength)) / u;
  }
  return errors;
}

}  // namespace fmha::reference::testing
