#include "measure/limits.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace fmha {
namespace {

double rows_seeing_a_key(const Problem& p) {
  if (p.s_k == 0) return 0;
  const auto real = [](std::int64_t size) { return static_cast<double>(size); };
  const double shift = p.mask.alignment == Alignment::kBottomRight ? real(p.s_k - p.s) : 0;
  const double begin = p.mask.right < 0 ? 0 : -shift - real(p.mask.right);
  const double end = p.mask.left < 0 ? real(p.s) : real(p.s_k) - shift + real(p.mask.left);
  return std::max(0.0, std::min(end, real(p.s)) - std::max(begin, 0.0));
}

// A kernel need not read the inputs of a row that sees no key.
double unavoidable_bytes(const Problem& p) {
  const double blind_rows =
      static_cast<double>(p.b * p.h) * (static_cast<double>(p.s) - rows_seeing_a_key(p));
  const std::int64_t row_bytes =
      p.direction == Direction::kForward ? 2 * p.d : 2 * (p.d + 2 * p.d_v) + 4;
  return byte_count(p) - blind_rows * static_cast<double>(row_bytes);
}

}  // namespace

std::optional<std::string> why_impossible(const Problem& problem, double ms,
                                          const DeviceFacts& device, bool cold_cache) {
  const auto excess = [&](double rate, double peak, const char* unit) {
    return fmt::format(
        "{:.4g} ms would be {:.0f} {}, above this device's limit of {:.0f}; the backend skipped "
        "work or ran it outside its stream",
        ms, rate, unit, peak);
  };
  const double tflops = flop_count(problem) / ms / 1e9;
  if (device.peak_tflops > 0 && tflops > device.peak_tflops) {
    return excess(tflops, device.peak_tflops, "TFLOP/s");
  }
  const double gbps = unavoidable_bytes(problem) / ms / 1e6;
  if (cold_cache && device.peak_gbps > 0 && gbps > device.peak_gbps) {
    return excess(gbps, device.peak_gbps, "GB/s");
  }
  return std::nullopt;
}

}  // namespace fmha
