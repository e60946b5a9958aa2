#include "runtime/launch.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace fmha::kernels {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported here, so the next caller must not find it
  throw std::runtime_error(std::string(action) + ": " + cudaGetErrorString(status));
}

Gpu current_gpu(int sm_limit) {
  int device = 0;
  check(cudaGetDevice(&device), "no usable GPU");
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device), "no usable GPU");
    return value;
  };
  const int sm_count = attribute(cudaDevAttrMultiProcessorCount);
  return {10 * attribute(cudaDevAttrComputeCapabilityMajor) +
              attribute(cudaDevAttrComputeCapabilityMinor),
          sm_limit > 0 ? std::min(sm_limit, sm_count) : sm_count,
          attribute(cudaDevAttrL2CacheSize)};
}

void Kernel::load() const {
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
        "loading a kernel");
}

int Kernel::registers() const {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, function), "reading a kernel's attributes");
  return attributes.numRegs;
}

void Kernel::launch(int blocks, const void* params, cudaStream_t stream, Start start) const {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream;
  config.attrs = &early;
  config.numAttrs = start == Start::kEarly ? 1 : 0;
  void* argument = const_cast<void*>(params);
  check(cudaLaunchKernelExC(&config, function, &argument), "launching a kernel");
}

DeviceCounter make_counter() {
  void* memory = nullptr;
  check(cudaMalloc(&memory, sizeof(unsigned)), "allocating a tile counter");
  DeviceCounter counter(static_cast<unsigned*>(memory));
  check(cudaMemset(memory, 0, sizeof(unsigned)), "clearing a tile counter");
  check(cudaStreamSynchronize(nullptr), "clearing a tile counter");
  return counter;
}

}  // namespace fmha::kernels
