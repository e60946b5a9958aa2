#include "validate/judge.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "validate/pattern.hpp"
#include "validate/survey.hpp"
#include "validate/tally.hpp"

namespace fmha {
namespace {

constexpr std::int64_t kLeastForStatistics = 4096;

// Of the weights, whatever the tensor's own type.
double unit_roundoff(Precision precision) {
  if (is_8_bit(precision)) return precision == Precision::kBf8 ? 0x1p-3 : 0x1p-4;
  return precision == Precision::kFp16 ? 0x1p-11 : 0x1p-8;
}

// Added up in order, so that the figures do not depend on the number of threads.
Tally tally_all(const Tensor& got, const reference::Expected& want, const Rule& rule) {
  std::vector<Tally> parts(chunk_count(got.shape()));
  for_each_chunk(got.shape(), [&](const Chunk& chunk) {
    got.read_rows(chunk.first_row, chunk.values);
    parts[chunk.index] = tally(chunk, want, rule);
  });
  Tally total;
  for (const Tally& part : parts) total.add(part);
  return total;
}

TensorCheck figures(const std::string& name, const Tally& total, const reference::Expected& want,
                    Precision precision) {
  TensorCheck check;
  check.name = name;
  check.finite = total.finite;
  if (total.compared > 0) {
    check.max_abs = total.max_abs;
    check.max_z = total.max_z;
    check.rms_z = std::sqrt(total.z_squares / static_cast<double>(total.compared));
    check.min = total.min;
    check.max = total.max;
  }
  // Below one sigma in all, `want` may be only the reference's own rounding of 0, and has no scale.
  if (total.weight > 1) {
    const double leeway = total.overlap > 0 ? want.growth : want.shrinkage;
    // One rounding reaches all the columns of a row, so only rows are independent samples.
    const double chance = 6 * std::sqrt(static_cast<double>(want.columns) / total.weight);
    const double slope = std::abs(total.overlap) / total.weight - leeway - chance;
    check.gain = std::max(0.0, slope) / unit_roundoff(precision);
  }
  // A tensor of NaNs must not read as one without error.
  if (!total.finite) check.max_abs = check.max_z = check.rms_z = HUGE_VAL;
  return check;
}

std::string how_far(const Outlier& worst, const Rule& rule) {
  if (!std::isfinite(worst.got) || !std::isfinite(worst.want)) return "";
  const double error = std::abs(worst.got - worst.want);
  if (rule.allclose) {
    return fmt::format(" (off by {:.3g} with -rtol={} -atol={})", error, rule.allclose->rtol,
                       rule.allclose->atol);
  }
  const double z = error / worst.sigma;
  return fmt::format(" +- {:.2g} ({:.{}g} sigma)", worst.sigma, z, z < 999 ? 3 : 4);
}

std::string range_advice(Element element, double want) {
  constexpr double kLargestFp16 = 65504;
  constexpr double kLargestBf16 = 0x1.fep127;
  if (!std::isfinite(want)) return "";
  if (element == Element::kFp16 && std::abs(want) > kLargestFp16) {
    return "; the true result does not fit fp16: use -prec=bf16 or smaller inputs";
  }
  if (element == Element::kBf16 && std::abs(want) > kLargestBf16) {
    return "; the true result does not fit bf16: use smaller inputs";
  }
  return "";
}

std::string describe(const std::string& name, const Shape& shape, const Outlier& worst,
                     const Rule& rule) {
  const std::int64_t row = worst.index / shape.columns;
  const std::int64_t head = row / shape.rows;
  const std::string column =
      shape.columns > 1 ? fmt::format(" col={}", worst.index % shape.columns) : "";
  // An error of a few sigma in an fp32 tensor does not show in four digits.
  const int digits = shape.element == Element::kFp32 ? 8 : 4;
  return fmt::format("{}[b={} h={} row={}{}] = {:.{}g}, want {:.{}g}{}", name, head / shape.heads,
                     head % shape.heads, row % shape.rows, column,
                     std::isnan(worst.got) ? std::abs(worst.got) : worst.got, digits, worst.want,
                     digits, how_far(worst, rule));
}

bool lies_within_noise(const reference::Expected& want, std::int64_t elements) {
  return std::equal(want.value.get(), want.value.get() + elements, want.sigma.get(),
                    [](double value, float sigma) { return std::abs(value) <= kMaxZ * sigma; });
}

// What is wrong with a tensor none of whose elements is; empty if nothing.
std::string complaint_of_whole(const TensorCheck& check, const Tally& total) {
  if (!check.statistical) return "";
  if (!(check.gain <= kMaxGain)) {
    return fmt::format("{} is {:.2g}% too {} as a whole (gain {:.3g}, above {})", check.name,
                       100 * std::abs(total.overlap) / total.weight,
                       total.overlap > 0 ? "large" : "small", check.gain, kMaxGain);
  }
  if (!(check.rms_z <= kMaxRmsZ)) {
    return fmt::format("{} has lost precision throughout (rms z {:.3g}, above {})", check.name,
                       check.rms_z, kMaxRmsZ);
  }
  return "";
}

}  // namespace

Verdict judge(const std::string& name, const Tensor& got, const reference::Expected& want,
              const Rule& rule, std::span<const RowSpan> sequences, const Relaunch& relaunch) {
  const Shape& shape = got.shape();
  if (shape.batch != want.batch || shape.heads != want.heads || shape.rows != want.rows ||
      shape.columns != want.columns) {
    throw std::invalid_argument(name + " and its reference differ in shape");
  }
  const Tally total = tally_all(got, want, rule);
  TensorCheck check = figures(name, total, want, rule.precision);
  check.statistical =
      !rule.allclose && rule.zero_mean_inputs && total.judged >= kLeastForStatistics;
  const std::string whole = complaint_of_whole(check, total);
  check.passed = total.offences == 0 && whole.empty();
  if (check.passed) {
    const bool coarse = is_8_bit(rule.precision) && !rule.allclose && !check.statistical;
    return {check, "", coarse && total.weight > 1 && lies_within_noise(want, shape.elements())};
  }

  Survey found = survey(got, want, rule, sequences, nullptr);
  if (found.census.unwritten > 0 && relaunch) {
    const Tensor over_zeros = relaunch();
    found = survey(got, want, rule, sequences, &over_zeros);
  }
  const std::string worst = describe(name, shape, found.worst, rule);
  if (total.offences == 0) return {check, whole + "; the worst element is " + worst};
  return {check, fmt::format("{}; {}{}", worst, pattern_of(found, total.judged),
                             range_advice(shape.element, found.worst.want))};
}

}  // namespace fmha
