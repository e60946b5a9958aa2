// Enough of CUDA to run the GPU twin's own source on the host.
//
// A block's threads are fibers. Its warps each run to their next barrier in turn, so a missing
// barrier gives a wrong result every time. Fresh memory holds NaN, and a grid has at most three
// blocks.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA's names
#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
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

// Waits for the rest of the warp. Then `instruction` runs once, on what each lane gave.
using Lanes = std::array<const void*, 32>;
void converge(void (*instruction)(const Lanes&), const void* own);

inline double as_operand(double x) { return x; }
inline double as_operand(float x) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & ~0x1FFFU);
}

}  // namespace emulator

// c[n] += a b[n], by the tables of fragments of mma.m16n8k8 in the PTX manual.
template <class T, int Count>
void multiply_add(const T (&a)[4], const T (&b)[Count][2], T (&c)[Count][4]) {
  struct Fragments {
    const T (&a)[4];
    const T (&b)[Count][2];
    T (&c)[Count][4];
  };
  const auto instruction = [](const emulator::Lanes& lanes) {
    const auto of = [&](int lane) { return static_cast<const Fragments*>(lanes[lane]); };
    double left[16][8];
    double right[8][8];
    for (int at = 0; at < 16 * 8; ++at) {
      const int row = at / 8, k = at % 8;
      left[row][k] = emulator::as_operand(of(row % 8 * 4 + k % 4)->a[k / 4 * 2 + row / 8]);
    }
    for (int n = 0; n < Count; ++n) {
      for (int at = 0; at < 8 * 8; ++at) {
        const int column = at / 8, k = at % 8;
        right[column][k] = emulator::as_operand(of(column * 4 + k % 4)->b[n][k / 4]);
      }
      for (int at = 0; at < 16 * 8; ++at) {
        const int row = at / 8, column = at % 8;
        of(row % 8 * 4 + column / 2)->c[n][row / 8 * 2 + column % 2] +=
            static_cast<T>(std::inner_product(left[row], left[row] + 8, right[column], 0.0));
      }
    }
  };
  const Fragments own = {a, b, c};
  emulator::converge(instruction, &own);
}

inline void prefetch(const void* /*address*/) {}

// Fibers never run at once.
template <class T>
void atomicAdd(T* sum, T term) {
  *sum += term;
}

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
