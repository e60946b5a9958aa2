#include "device/gpu/chores.hpp"

#ifdef FMHA_WITH_HIP
#include <hip/hip_runtime.h>
#endif

#include <algorithm>

#include "device/hash.hpp"

namespace fmha::gpu {
namespace {

constexpr int kThreads = 256;
constexpr std::size_t kMaxBlocks = 4096;

__device__ std::size_t thread_index() { return std::size_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ std::size_t thread_count() { return std::size_t{gridDim.x} * kThreads; }

#ifdef FMHA_WITH_HIP
__device__ std::uint64_t ticks() { return __builtin_amdgcn_s_memrealtime(); }

__device__ unsigned long long from_later_lane(unsigned long long value, int distance) {
  return __shfl_down(value, distance);
}
#else
__device__ std::uint64_t ticks() {
  std::uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ unsigned long long from_later_lane(unsigned long long value, int distance) {
  return __shfl_down_sync(~0U, value, distance);
}
#endif

__global__ void fill_kernel(std::uint8_t* data, std::size_t bytes, std::uint8_t value) {
  const unsigned word = value * 0x01010101U;
  const std::size_t vectors = bytes / sizeof(uint4);
  for (std::size_t i = thread_index(); i < vectors; i += thread_count()) {
    reinterpret_cast<uint4*>(data)[i] = make_uint4(word, word, word, word);
  }
  if (const std::size_t i = vectors * sizeof(uint4) + thread_index(); i < bytes) data[i] = value;
}

__global__ void flip_kernel(std::uint8_t* data, std::size_t bytes) {
  for (std::size_t i = thread_index(); i < bytes / 2; i += thread_count()) {
    reinterpret_cast<std::uint16_t*>(data)[i] ^= 0x8000;
  }
}

__global__ void fingerprint_kernel(std::uint8_t* data, std::size_t bytes, std::uint64_t* total) {
  const std::size_t words = bytes / sizeof(std::uint64_t);
  unsigned long long sum = 0;
  for (std::size_t i = thread_index(); i < words; i += thread_count()) {
    sum += hash_at(reinterpret_cast<const std::uint64_t*>(data)[i], i);
  }
  if (const std::size_t i = words * sizeof(std::uint64_t) + thread_index(); i < bytes) {
    sum += hash_at(data[i], i);
  }
  for (int distance = warpSize / 2; distance > 0; distance /= 2) {
    sum += from_later_lane(sum, distance);
  }
  if (threadIdx.x % warpSize == 0) atomicAdd(reinterpret_cast<unsigned long long*>(total), sum);
}

__global__ void gate_kernel(Gate* gate, std::uint64_t timeout) {
  const std::uint64_t deadline = ticks() + timeout;
  while (gate->open == 0) {
    if (ticks() > deadline) {
      gate->timed_out = 1;
      return;
    }
  }
}

// Unlike <<<>>> and GetLastError, this cannot pick up an error that a backend left behind.
template <class... Arguments>
void launch(void (*kernel)(Arguments...), dim3 blocks, dim3 threads, Stream stream,
            Arguments... arguments) {
  void* pointers[] = {&arguments...};
  check(FMHA_GPU(LaunchKernel)(reinterpret_cast<const void*>(kernel), blocks, threads, pointers, 0,
                               stream),
        "launching a kernel of the harness");
}

template <class... Arguments>
void sweep(void (*kernel)(std::uint8_t*, std::size_t, Arguments...), Region region, Stream stream,
           Arguments... arguments) {
  if (region.empty()) return;
  const std::size_t blocks = std::min(region.size() / (sizeof(uint4) * kThreads) + 1, kMaxBlocks);
  launch(kernel, dim3(blocks), dim3(kThreads), stream,
         reinterpret_cast<std::uint8_t*>(region.data()), region.size(), arguments...);
}

template <class Kernel>
void load(Kernel* kernel, const std::string& action) {
  FMHA_GPU(FuncAttributes) attributes{};
  check(FMHA_GPU(FuncGetAttributes)(&attributes, reinterpret_cast<const void*>(kernel)),
        action.c_str());
}

}  // namespace

void load_chores(const Model& model) {
  const std::string action = "loading the harness's kernels (if this build has no code for " +
                             model.architecture + ", configure it with " + model.build_option + ")";
  load(fill_kernel, action);
  load(flip_kernel, action);
  load(fingerprint_kernel, action);
  load(gate_kernel, action);
}

void fill(Region region, std::byte value, Stream stream) {
  sweep(fill_kernel, region, stream, std::to_integer<std::uint8_t>(value));
}

void flip_signs(Region region, Stream stream) { sweep(flip_kernel, region, stream); }

void add_fingerprint(Region region, std::uint64_t* sum, Stream stream) {
  sweep(fingerprint_kernel, region, stream, sum);
}

void wait_at(Gate* gate, std::uint64_t timeout, Stream stream) {
  launch(gate_kernel, dim3(1), dim3(1), stream, gate, timeout);
}

}  // namespace fmha::gpu
