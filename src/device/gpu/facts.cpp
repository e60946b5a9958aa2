#include "device/facts.hpp"

#include "device/gpu/runtime.hpp"
#include "device/hardware.hpp"

namespace fmha {
namespace {

using gpu::check;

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
  facts.peak_tflops = matrix_tflops(facts);
  facts.peak_gbps = memory_gbps(facts.arch, model.memory_bus);
  return facts;
}

}  // namespace fmha
