#include "device/gpu/runtime.hpp"

#include <fmt/core.h>

#include "device/device.hpp"

namespace fmha::gpu {
namespace {

int current_index() {
  int index = 0;
  check(FMHA_GPU(GetDevice)(&index), "no usable GPU");
  return index;
}

double kilohertz(auto clock) {
  int value = 0;
  check(FMHA_GPU(DeviceGetAttribute)(&value, clock, current_index()), "reading the GPU's clocks");
  return value;
}

// The fields that have the same names for both vendors.
Model model_of(const auto& properties) {
  Model model{};
  model.name = properties.name;
  model.pci_address = fmt::format("{:08x}:{:02x}:{:02x}.0", properties.pciDomainID,
                                  properties.pciBusID, properties.pciDeviceID);
  model.processors = properties.multiProcessorCount;
  model.l2_bytes = properties.l2CacheSize;
  model.memory_bus.bits = properties.memoryBusWidth;
  model.memory_bus.is_the_hosts = properties.integrated != 0;
  return model;
}

}  // namespace

void check(Status status, const char* action) {
  if (status == kSuccess) return;
  forget_error();
  throw DeviceError(fmt::format("{}: {}", action, FMHA_GPU(GetErrorString)(status)));
}

void forget_error() { static_cast<void>(FMHA_GPU(GetLastError)()); }

#ifdef FMHA_WITH_HIP

void* allocate_mapped(std::size_t bytes) {
  void* memory = nullptr;
  check(hipHostMalloc(&memory, bytes, hipHostMallocMapped | hipHostMallocCoherent),
        "mapping host memory");
  return memory;
}

void free_mapped(void* memory) { static_cast<void>(hipHostFree(memory)); }

Model current_model() {
  hipDeviceProp_t properties{};
  check(hipGetDeviceProperties(&properties, current_index()), "reading the GPU's properties");
  Model model = model_of(properties);
  model.shared_bytes = static_cast<int>(properties.sharedMemPerBlock);
  const std::string target = properties.gcnArchName;  // such as gfx90a:sramecc+:xnack-
  model.architecture = target.substr(0, target.find(':'));
  model.build_option = "-DFMHA_HIP_ARCHITECTURES=" + model.architecture;
  model.clock_khz = kilohertz(hipDeviceAttributeClockRate);
  model.memory_bus.clock_mhz = kilohertz(hipDeviceAttributeMemoryClockRate) / 1e3;
#if HIP_VERSION_MAJOR >= 6
  model.timer_khz = kilohertz(hipDeviceAttributeWallClockRate);
#else
  model.timer_khz = model.architecture.starts_with("gfx90") ? 25e3 : 100e3;
#endif
  return model;
}

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 10'000'000, version / 100'000 % 100);
}

#else

void* allocate_mapped(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "mapping host memory");
  return memory;
}

void free_mapped(void* memory) { cudaFreeHost(memory); }

Model current_model() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, current_index()), "reading the GPU's properties");
  Model model = model_of(properties);
  model.shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin);
  const int capability = 10 * properties.major + properties.minor;
  model.architecture = fmt::format("sm_{}", capability);
  model.build_option =
      fmt::format("-DCMAKE_CUDA_ARCHITECTURES={}{}", capability, capability == 90 ? "a" : "");
  model.clock_khz = kilohertz(cudaDevAttrClockRate);
  model.memory_bus.clock_mhz = kilohertz(cudaDevAttrMemoryClockRate) / 1e3;
  model.timer_khz = 1e6;  // %globaltimer counts nanoseconds
  return model;
}

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

#endif

}  // namespace fmha::gpu
