#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <vector>

namespace fmha::reference::gpu {
double shared_memory[99 * std::size_t{1024} / sizeof(double)];
}

namespace emulator {
namespace {

constexpr int kMostBlocks = 3;
constexpr unsigned char kNan = 0xFF;

struct Fiber {
  ucontext_t context;
  bool finished;
  std::array<char, 1 << 16> stack;
};

ucontext_t scheduler;
std::array<Fiber, 256> fibers;
const std::function<void()>* body = nullptr;
std::map<const char*, std::vector<unsigned char>, std::greater<>> allocations;

void enter() {
  (*body)();
  fibers[threadIdx.x].finished = true;
}

// False if the threads disagree on their number of barriers.
bool run_block(unsigned threads) {
  std::memset(fmha::reference::gpu::shared_memory, kNan,
              sizeof fmha::reference::gpu::shared_memory);
  for (unsigned i = 0; i < threads; ++i) {
    Fiber& fiber = fibers.at(i);
    getcontext(&fiber.context);
    fiber.context.uc_stack.ss_sp = fiber.stack.data();
    fiber.context.uc_stack.ss_size = fiber.stack.size();
    fiber.context.uc_link = &scheduler;
    fiber.finished = false;
    makecontext(&fiber.context, enter, 0);
  }
  unsigned finished = 0;
  while (finished == 0) {
    for (unsigned turn = 0; turn < threads; ++turn) {
      threadIdx.x = blockIdx.x % 2 == 0 ? turn : threads - 1 - turn;
      swapcontext(&scheduler, &fibers[threadIdx.x].context);
      finished += fibers[threadIdx.x].finished ? 1 : 0;
    }
  }
  return finished == threads;
}

bool is_allocated(const void* data, std::size_t bytes) {
  const auto* const first = static_cast<const char*>(data);
  const auto found = allocations.lower_bound(first);
  return found != allocations.end() && first + bytes <= found->first + found->second.size();
}

}  // namespace

cudaError_t run(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  if (config.gridDim.x == 0 || config.gridDim.x > kMostBlocks ||
      config.dynamicSmemBytes > sizeof fmha::reference::gpu::shared_memory) {
    return cudaErrorInvalidValue;
  }
  body = &thread;
  gridDim = config.gridDim;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    if (!run_block(config.blockDim.x)) return cudaErrorInvalidValue;
  }
  return cudaSuccess;
}

}  // namespace emulator

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA's names
void __syncthreads() { swapcontext(&emulator::fibers[threadIdx.x].context, &emulator::scheduler); }

cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  emulator::Memory& memory = emulator::memory;
  if (memory.used + bytes > memory.capacity) return cudaErrorMemoryAllocation;
  memory.used += bytes;
  memory.peak = std::max(memory.peak, memory.used);
  std::vector<unsigned char> block(bytes, emulator::kNan);
  *data = block.data();
  emulator::allocations.emplace(static_cast<const char*>(*data), std::move(block));
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  emulator::memory.used -= emulator::allocations.at(static_cast<const char*>(data)).size();
  emulator::allocations.erase(static_cast<const char*>(data));
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  if (!emulator::is_allocated(kind == cudaMemcpyHostToDevice ? to : from, bytes)) {
    return cudaErrorInvalidValue;
  }
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/, int /*device*/) {
  *value = emulator::kMostBlocks;
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
