// Device memory and launches for the GPU twin. Every failure throws std::runtime_error.
#pragma once

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>

#include "reference/gpu/tile.cuh"

namespace fmha::reference::gpu {

inline void check(cudaError_t status, const std::string& action) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // so that the next caller does not inherit it
  throw std::runtime_error("the GPU reference could not " + action + ": " +
                           cudaGetErrorString(status));
}

template <class T>
class Buffer {
 public:
  explicit Buffer(Index count) : bytes_(count * sizeof(T)) {
    if (bytes_ == 0) return;
    void* data = nullptr;
    check(cudaMalloc(&data, bytes_), "allocate " + std::to_string(bytes_) + " bytes");
    data_.reset(data);
  }

  Buffer(const T* host, Index count) : Buffer(count) {
    if (bytes_ > 0)
      check(cudaMemcpy(get(), host, bytes_, cudaMemcpyHostToDevice), "send its inputs");
  }

  T* get() const { return static_cast<T*>(data_.get()); }

  void copy_to(T* host) const {
    if (bytes_ > 0)
      check(cudaMemcpy(host, get(), bytes_, cudaMemcpyDeviceToHost), "fetch its results");
  }

 private:
  struct Free {
    void operator()(void* data) const { static_cast<void>(cudaFree(data)); }
  };

  std::size_t bytes_;
  std::unique_ptr<void, Free> data_;
};

struct Launch {
  std::string action;  // for messages
  Index blocks = 0;    // the kernel loops where the grid cannot be this large
  int shared_bytes = 0;
};

// Returns when the kernel has finished.
template <class... Parameters, class... Arguments>
void launch(const Launch& shape, void (*kernel)(Parameters...), const Arguments&... arguments) {
  // AMD counts a grid's threads in 32 bits.
  constexpr Index kMostBlocks = UINT32_MAX / kThreads;

  if (shape.blocks == 0) return;
  int device = 0;
  int most_blocks = 0;
  check(cudaGetDevice(&device), "find the device");
  check(cudaDeviceGetAttribute(&most_blocks, cudaDevAttrMaxGridDimX, device), "query the device");
  check(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes),
      "reserve " + std::to_string(shape.shared_bytes) + " bytes of shared memory to " +
          shape.action);

  cudaLaunchConfig_t config = {};
  config.gridDim =
      dim3(static_cast<unsigned>(std::min<Index>({shape.blocks, most_blocks, kMostBlocks})));
  config.blockDim = dim3(kThreads);
  config.dynamicSmemBytes = shape.shared_bytes;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "start to " + shape.action);
  check(cudaStreamSynchronize(config.stream), shape.action);
}

}  // namespace fmha::reference::gpu
