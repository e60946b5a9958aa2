// Enough of CUDA to run the GPU twin's own source on the host.
//
// A block's threads are fibers that each run to their next barrier in turn, so a missing barrier
// gives a wrong result every time. Fresh memory holds NaN, and a grid has at most three blocks.
#pragma once

#include <cstddef>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA's names
#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(threads)

struct dim3 {
  dim3() = default;
  explicit dim3(unsigned x) : x(x) {}
  unsigned x = 1;
};

inline dim3 threadIdx, blockIdx, gridDim;

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaDeviceAttr { cudaDevAttrMaxGridDimX };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes = 0;
  void* stream = nullptr;
};

namespace emulator {

struct Memory {
  std::size_t capacity = std::size_t{1} << 32;
  std::size_t used = 0, peak = 0;
};

inline Memory memory;

cudaError_t run(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

}  // namespace emulator

void __syncthreads();

cudaError_t cudaMalloc(void** data, std::size_t bytes);
cudaError_t cudaFree(void* data);
cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
const char* cudaGetErrorString(cudaError_t status);

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(void* /*stream*/) { return cudaSuccess; }

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel /*kernel*/, cudaFuncAttribute /*name*/, int /*value*/) {
  return cudaSuccess;
}

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               const Arguments&... arguments) {
  return emulator::run(*config, [&] { kernel(arguments...); });
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
