// `info`: this machine, and which backends work on it.
#include <fmt/core.h>

#include <ostream>

#include "backends/registry.hpp"
#include "cli/commands.hpp"
#include "device/facts.hpp"
#include "device/hardware.hpp"
#include "job/selection.hpp"
#include "program/errors.hpp"
#include "program/version.hpp"
#include "results/layout.hpp"

namespace fmha::cli {
namespace {

std::string size(std::uint64_t bytes) { return format_bytes(static_cast<double>(bytes)); }

std::string describe(const DeviceFacts& device, std::string_view processor) {
  std::string text = fmt::format("{} ({})\n{}", device.name, device.arch,
                                 counted(static_cast<std::size_t>(device.processors), processor));
  if (device.clock_mhz > 0) text += fmt::format(" at up to {:.0f} MHz", device.clock_mhz);
  text += fmt::format(", {} free of {}", size(device.free_bytes), size(device.memory_bytes));
  if (device.l2_bytes > 0) text += fmt::format(", {} of L2", size(device.l2_bytes));
  if (device.driver.empty()) return text;
  return text + fmt::format("\ndriver {}, runtime {}", device.driver, device.runtime);
}

std::string describe_gpu(const DeviceFacts& gpu) {
  const auto rate = [](double peak) { return peak > 0 ? fmt::format("{:.0f}", peak) : "unknown"; };
  return fmt::format("{}\nlimits: {} TFLOP/s, {} GB/s; -cache=cold sweeps {}",
                     describe(gpu, gpu.arch.starts_with("gfx") ? "compute unit" : "SM"),
                     rate(gpu.peak_tflops), rate(gpu.peak_gbps), size(eviction_for(gpu).bytes));
}

}  // namespace

int info(const Invocation& call) {
  const Settings settings = read_settings(call.flags);
  const Backends backends = named_or_all(settings.backends, call.backends);
  const std::optional<int> device = settings.device;
  select_device(device);

  std::ostream& out = call.console.out;
  out << version_line() << "\n\n" << wrap("host:  ", describe(host_facts(), "thread"));
  if (gpu_count() == 0) {
    out << "GPU:   none found, so -backend=auto runs the cpu backend\n";
  } else {
    out << wrap("GPU:   ", fmt::format("{}\n-device={} of {}", describe_gpu(gpu_facts()),
                                       device.value_or(0), gpu_count()));
  }

  std::vector<Cells> rows;
  for (const fmha_backend* backend : backends) {
    const Availability state = probe(*backend);
    rows.push_back({backend->name, state.available ? "ready" : "unavailable", state.note});
  }
  out << '\n'
      << format_table({{"backend", Align::kLeft}, {"state", Align::kLeft}, {"note", Align::kLeft}},
                      rows);
  return kExitSuccess;
}

}  // namespace fmha::cli
