// What a GPU's runtime does not tell of it, by its architecture, and what follows from that.
#pragma once

#include <cstdint>
#include <string_view>

#include "device/facts.hpp"

namespace fmha {

// As CUDA or HIP reports it.
struct MemoryBus {
  double clock_mhz = 0;
  int bits = 0;
  bool is_the_hosts = false;  // the GPU is integrated
};

// The limits of DeviceFacts. Each is 0 where the runtime's figures give no upper bound.
double matrix_tflops(const DeviceFacts& gpu);
double memory_gbps(std::string_view architecture, const MemoryBus& bus);

// How many times as fast as 16-bit matrix products the 8-bit ones are.
int eight_bit_speedup(std::string_view architecture);

// A sweep over scratch memory that leaves nothing else in a GPU's caches.
struct Eviction {
  std::uint64_t bytes;
  bool reads_first;  // it always writes
};

Eviction eviction_for(const DeviceFacts& gpu);

}  // namespace fmha
