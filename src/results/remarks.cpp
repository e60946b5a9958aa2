#include "results/remarks.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "results/layout.hpp"

namespace fmha {
namespace {

std::string describe(const Telemetry& gpu) {
  std::vector<std::string> parts;
  if (gpu.sm_clock_mhz) parts.push_back(fmt::format("SM clock {:.0f} MHz", *gpu.sm_clock_mhz));
  if (gpu.power_watts) parts.push_back(fmt::format("power {:.0f} W", *gpu.power_watts));
  if (const auto& reasons = gpu.throttle_reasons) {
    parts.push_back(reasons->empty()
                        ? "not throttled"
                        : fmt::format("throttled by {}", fmt::join(*reasons, " and ")));
  }
  return parts.empty() ? "" : wrap(kIndent, fmt::format("{}", fmt::join(parts, ", ")));
}

std::string details(const Result& result) {
  const auto known = [](int value) { return value > 0 ? std::to_string(value) : "-"; };
  std::string text;
  if (const auto& time = result.timing) {
    text += wrap(kIndent, fmt::format("shared memory bytes {}, registers {}, workspace {}",
                                      known(result.shared_memory_bytes), known(result.registers),
                                      format_bytes(static_cast<double>(result.workspace_bytes))));
    text += wrap(kIndent,
                 fmt::format("{}: {} to {} ms, median in {} to {} (95%); host {} us, wall {} ms",
                             counted(time->samples.size(), "sample"), format_figure(time->min),
                             format_figure(time->max), format_figure(time->ci95[0]),
                             format_figure(time->ci95[1]), format_figure(time->host * 1e3),
                             format_figure(time->wall)));
  }
  if (!result.report.empty()) text += wrap(kIndent, result.report);
  std::size_t name_width = 5;
  for (const TensorCheck& check : result.checks)
    name_width = std::max(name_width, check.name.size());
  for (const TensorCheck& check : result.checks) {
    text += wrap(
        fmt::format("{}{:<{}} ", kIndent, check.name, name_width),
        fmt::format("max error {:.2e}, max z {:.2f}, rms z {:.2f}, gain {:.2f}, values "
                    "{:.3g} to {:.3g}",
                    check.max_abs, check.max_z, check.rms_z, check.gain, check.min, check.max));
  }
  if (result.reference.empty()) return text;
  return text + wrap(kIndent, fmt::format("checked by the {} reference in {:.2f} s",
                                          result.reference, result.check_seconds));
}

}  // namespace

std::string remarks(const RunRecord& run, const Result& result, bool verbose) {
  std::string text;
  if (!result.message.empty()) text += wrap(kIndent, result.message);
  if (verbose || run.method.sustained_seconds > 0) text += describe(result.telemetry);
  if (verbose) text += details(result);
  if (result.status == Status::kFail || result.status == Status::kError) {
    text += wrap_command(std::string(kIndent) + "rerun: ", rerun_command(run, result));
  }
  return text;
}

}  // namespace fmha
