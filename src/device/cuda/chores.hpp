// The harness's own small kernels. Regions are aligned to 16 bytes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "device/device.hpp"

namespace fmha::cuda {

// In host memory that the device can reach.
struct Gate {
  volatile std::uint32_t open;
  volatile std::uint32_t timed_out;
};

// CUDA loads a kernel at its first launch and may wait for the device to do so, which would stall a
// held stream until its time-out. This loads them all.
void load_chores();

void fill(Region region, std::byte value, cudaStream_t stream);
void flip_signs(Region region, cudaStream_t stream);
void add_fingerprint(Region region, std::uint64_t* sum, cudaStream_t stream);
void wait_at(Gate* gate, double timeout_ms, cudaStream_t stream);

}  // namespace fmha::cuda
