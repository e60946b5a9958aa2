#include "device/facts.hpp"

#include <fmt/core.h>

#include "device/cuda/check.hpp"

namespace fmha {
namespace {

using cuda::check;

// Dense 16-bit tensor-core FLOPs of one SM in one clock; 0 where unknown.
double flops_per_clock(int compute_capability) {
  switch (compute_capability) {
    case 80:
      return 2048;
    case 90:
      return 4096;
    default:
      return 0;
  }
}

std::string version_text(cudaError_t (*get)(int*)) {
  int version = 0;
  check(get(&version), "reading CUDA's version");
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace

int gpu_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

void select_gpu(int index) { check(cudaSetDevice(index), "selecting the GPU"); }

DeviceFacts gpu_facts() {
  int index = 0;
  check(cudaGetDevice(&index), "no usable GPU");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading the GPU's properties");
  const auto kilohertz = [&](cudaDeviceAttr clock) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, clock, index), "reading the GPU's clocks");
    return static_cast<double>(value);
  };
  const int compute_capability = 10 * properties.major + properties.minor;

  DeviceFacts facts;
  facts.name = properties.name;
  facts.arch = fmt::format("sm_{}", compute_capability);
  facts.driver = version_text(cudaDriverGetVersion);
  facts.runtime = version_text(cudaRuntimeGetVersion);
  facts.processors = properties.multiProcessorCount;
  facts.clock_mhz = kilohertz(cudaDevAttrClockRate) / 1e3;
  check(cudaMemGetInfo(&facts.free_bytes, &facts.memory_bytes), "reading the GPU's free memory");
  facts.l2_bytes = properties.l2CacheSize;
  facts.peak_tflops =
      facts.processors * flops_per_clock(compute_capability) * facts.clock_mhz / 1e6;
  // Memory moves a bus width on both edges of its clock.
  facts.peak_gbps = 2 * kilohertz(cudaDevAttrMemoryClockRate) * properties.memoryBusWidth / 8e6;
  return facts;
}

}  // namespace fmha
