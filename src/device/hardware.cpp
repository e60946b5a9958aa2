#include "device/hardware.hpp"

#include <algorithm>

namespace fmha {
namespace {

struct Hardware {
  std::string_view prefix;  // of the architecture's name
  int flops = 0;            // dense, in 16 bits, of one SM or compute unit in one clock
  int eight_bit_speedup = 1;
  int transfers = 0;        // of a bus width, in one of the memory clocks that the runtime reports
  int outer_cache_mib = 0;  // AMD's Infinity Cache, behind the L2: the most that any such card has
};

// The first match counts. GeForce and Radeon cards boost past the clock that they report, so they
// have no limit of FLOP/s. CUDA reports half the data rate of any memory, and HIP the controller's
// clock: a half of the rate for HBM2, a quarter for HBM3 and a sixteenth for GDDR6.
constexpr Hardware kHardware[] = {
    {.prefix = "sm_80", .flops = 2048, .transfers = 2},
    {.prefix = "sm_90", .flops = 4096, .eight_bit_speedup = 2, .transfers = 2},
    {.prefix = "sm_100", .flops = 8192, .eight_bit_speedup = 2, .transfers = 2},
    {.prefix = "sm_", .transfers = 2},
    {.prefix = "gfx908", .flops = 1024, .transfers = 2},
    {.prefix = "gfx90a", .flops = 1024, .transfers = 2},
    {.prefix = "gfx90"},
    {.prefix = "gfx94",
     .flops = 2048,
     .eight_bit_speedup = 2,
     .transfers = 4,
     .outer_cache_mib = 256},
    {.prefix = "gfx950",
     .flops = 4096,
     .eight_bit_speedup = 2,
     .transfers = 4,
     .outer_cache_mib = 256},
    {.prefix = "gfx1030", .transfers = 16, .outer_cache_mib = 128},
    {.prefix = "gfx1031", .transfers = 16, .outer_cache_mib = 96},
    {.prefix = "gfx1032", .transfers = 16, .outer_cache_mib = 32},
    {.prefix = "gfx1100", .transfers = 16, .outer_cache_mib = 96},
    {.prefix = "gfx1101", .transfers = 16, .outer_cache_mib = 64},
    {.prefix = "gfx1102", .transfers = 16, .outer_cache_mib = 32},
    {.prefix = "gfx120", .transfers = 16, .outer_cache_mib = 64},
    {.prefix = "gfx", .outer_cache_mib = 256},
    {.prefix = ""}};

const Hardware& hardware_of(std::string_view architecture) {
  return *std::ranges::find_if(
      kHardware, [&](const Hardware& one) { return architecture.starts_with(one.prefix); });
}

}  // namespace

double matrix_tflops(const DeviceFacts& gpu) {
  return gpu.processors * gpu.clock_mhz * hardware_of(gpu.arch).flops / 1e6;
}

double memory_gbps(std::string_view architecture, const MemoryBus& bus) {
  // Orin reports a clock of its GPU in place of its memory's, and GB10 the data rate.
  if (bus.is_the_hosts && architecture.starts_with("sm_")) return 0;
  return hardware_of(architecture).transfers * bus.clock_mhz * bus.bits / 8e3;
}

int eight_bit_speedup(std::string_view architecture) {
  return hardware_of(architecture).eight_bit_speedup;
}

Eviction eviction_for(const DeviceFacts& gpu) {
  constexpr std::uint64_t kMib = 1 << 20;
  const std::uint64_t outer_bytes = hardware_of(gpu.arch).outer_cache_mib * kMib;
  // An MI300's Infinity Cache holds no dirty data, so writes alone need not displace anything.
  return {.bytes = std::max({128 * kMib, 2 * gpu.l2_bytes, 2 * outer_bytes}),
          .reads_first = outer_bytes > 0};
}

}  // namespace fmha
