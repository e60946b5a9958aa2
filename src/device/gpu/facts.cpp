#include "device/facts.hpp"

#include <string_view>

#include "device/gpu/runtime.hpp"

namespace fmha {
namespace {

using gpu::check;

// Dense 16-bit matrix FLOPs of one SM or compute unit in one clock; 0 where unknown.
double flops_per_clock(std::string_view architecture) {
  if (architecture == "gfx90a") return 1024;
  if (architecture == "sm_80" || architecture == "gfx942") return 2048;
  if (architecture == "sm_90") return 4096;
  return 0;
}

std::string version(gpu::Status (*get)(int*)) {
  int number = 0;
  check(get(&number), "reading the GPU runtime's version");
  return gpu::version_text(number);
}

}  // namespace

int gpu_count() {
  int count = 0;
  if (FMHA_GPU(GetDeviceCount)(&count) == gpu::kSuccess) return count;
  gpu::forget_error();
  return 0;
}

void select_gpu(int index) { check(FMHA_GPU(SetDevice)(index), "selecting the GPU"); }

DeviceFacts gpu_facts() {
  const gpu::Model model = gpu::current_model();
  DeviceFacts facts;
  facts.name = model.name;
  facts.arch = model.architecture;
  facts.driver = version(FMHA_GPU(DriverGetVersion));
  facts.runtime = version(FMHA_GPU(RuntimeGetVersion));
  facts.processors = model.processors;
  facts.clock_mhz = model.clock_khz / 1e3;
  check(FMHA_GPU(MemGetInfo)(&facts.free_bytes, &facts.memory_bytes),
        "reading the GPU's free memory");
  facts.l2_bytes = model.l2_bytes;
  facts.peak_tflops = facts.processors * flops_per_clock(facts.arch) * facts.clock_mhz / 1e6;
  // Memory moves a bus width on both edges of its clock, and the HBM3 of gfx942 twice that.
  const double transfers = facts.arch == "gfx942" ? 4 : 2;
  facts.peak_gbps = transfers * model.memory_clock_khz * model.memory_bus_bits / 8e6;
  return facts;
}

}  // namespace fmha
