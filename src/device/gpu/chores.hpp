// The harness's own small kernels. Regions are aligned to 16 bytes.
#pragma once

#include <cstdint>

#include "device/device.hpp"
#include "device/gpu/runtime.hpp"

namespace fmha::gpu {

// In host memory that the device can reach.
struct Gate {
  volatile std::uint32_t open;
  volatile std::uint32_t timed_out;
};

// A runtime loads a kernel at its first launch and may wait for the device to do so, which would
// stall a held stream until its time-out. This loads them all.
void load_chores(const Model& model);

void fill(Region region, std::byte value, Stream stream);
void flip_signs(Region region, Stream stream);
void add_fingerprint(Region region, std::uint64_t* sum, Stream stream);

// The time-out is in ticks of Model::timer_khz.
void wait_at(Gate* gate, std::uint64_t timeout, Stream stream);

}  // namespace fmha::gpu
