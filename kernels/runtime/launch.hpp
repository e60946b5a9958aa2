// The few services of the CUDA runtime that plans need. Each throws std::runtime_error on failure.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

namespace fmha::kernels {

void check(cudaError_t status, const char* action);

struct Gpu {
  int compute_capability;  // 90 for 9.0
  int sm_count;            // that a kernel may use
  int64_t l2_bytes;
};

// `sm_limit` is 0 for none.
Gpu current_gpu(int sm_limit);

// Whether a kernel may start before the previous one has ended. If so it waits by itself.
enum class Start { kInOrder, kEarly };

// A __global__ function whose only parameter is a struct.
struct Kernel {
  const void* function = nullptr;
  int threads = 0;
  int shared_bytes = 0;  // dynamic

  // Loads it on the current GPU and grants it its shared memory.
  void load() const;
  int registers() const;
  void launch(int blocks, const void* params, cudaStream_t stream,
              Start start = Start::kInOrder) const;
};

struct DeviceFree {
  void operator()(void* pointer) const { cudaFree(pointer); }
};

using DeviceCounter = std::unique_ptr<unsigned, DeviceFree>;

// A word of device memory that is zero for work on any stream.
DeviceCounter make_counter();

}  // namespace fmha::kernels
