// CUDA's runtime or HIP's. FMHA_GPU(Name) is cudaName or hipName; what differs in more than that
// prefix gets a name here.
#pragma once

#ifdef FMHA_WITH_HIP
#include <hip/hip_runtime_api.h>
#define FMHA_GPU(name) hip##name
#else
#include <cuda_runtime_api.h>
#define FMHA_GPU(name) cuda##name
#endif

#include <cstddef>
#include <string>

#include "device/hardware.hpp"

namespace fmha::gpu {

using Status = FMHA_GPU(Error_t);
using Stream = FMHA_GPU(Stream_t);

inline constexpr Status kSuccess = FMHA_GPU(Success);

// Throws DeviceError.
void check(Status status, const char* action);

// For an error that has been dealt with, so that the next caller does not find it.
void forget_error();

// Host memory that a running kernel and the host both reach, by one pointer and past their caches.
void* allocate_mapped(std::size_t bytes);
void free_mapped(void* memory);

// What the vendors tell of the current GPU in different ways.
struct Model {
  std::string name;
  std::string architecture;  // "sm_90", "gfx90a"
  std::string build_option;  // that adds code for it
  std::string pci_address;
  int processors;
  int shared_bytes;  // the most that one block can have
  int l2_bytes;
  MemoryBus memory_bus;
  double clock_khz;
  double timer_khz;  // of the clock of constant rate that kernels can read
};

Model current_model();

// Of a number from DriverGetVersion or RuntimeGetVersion.
std::string version_text(int version);

}  // namespace fmha::gpu
