#pragma once

#include <cstdint>
#include <string>

namespace fmha {

struct DeviceFacts {
  std::string name;
  std::string arch;             // "sm_90", "gfx90a", "x86_64"
  std::string driver, runtime;  // empty for the host
  int processors = 0;           // SMs, compute units, or host threads
  double clock_mhz = 0;         // the highest; 0 where unknown
  std::uint64_t memory_bytes = 0, free_bytes = 0, l2_bytes = 0;
  double peak_tflops = 0;  // of dense 16-bit matrix products; 0 where unknown
  double peak_gbps = 0;    // of main memory; 0 where unknown
};

// 0 with no driver, no GPU, or in a build with no GPU code.
int gpu_count();

// Makes a GPU current. `index` is below gpu_count().
void select_gpu(int index);

DeviceFacts gpu_facts();  // of the current GPU
DeviceFacts host_facts();

}  // namespace fmha
