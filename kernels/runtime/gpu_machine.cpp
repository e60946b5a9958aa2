// CUDA and HIP, whose calls differ mostly in their prefix.
#ifdef FMHA_WITH_HIP
#include <hip/hip_runtime_api.h>
#define FMHA_GPU(name) hip##name
#else
#include <cuda_runtime_api.h>
#define FMHA_GPU(name) cuda##name
#endif

#include <cstring>
#include <stdexcept>

#include "dispatch/family.hpp"
#include "fmha/boundary.hpp"
#include "runtime/machine.hpp"

namespace fmha::kernels {
namespace {

using Stream = FMHA_GPU(Stream_t);

template <class Error = std::runtime_error>
void check(FMHA_GPU(Error_t) status, const char* action) {
  if (status == FMHA_GPU(Success)) return;
  static_cast<void>(
      FMHA_GPU(GetLastError)());  // reported here, so the next caller must not find it
  throw Error(std::string(action) + ": " + FMHA_GPU(GetErrorString)(status));
}

int current_device() {
  int device = 0;
  check<backends::Unavailable>(FMHA_GPU(GetDevice)(&device), "no usable GPU");
  return device;
}

#ifdef FMHA_WITH_HIP
hipFunction_t handle_of(const Kernel& kernel) {
  return static_cast<hipFunction_t>(const_cast<void*>(kernel.function));
}
#else
int attribute(cudaDeviceAttr which) {
  int value = 0;
  check<backends::Unavailable>(cudaDeviceGetAttribute(&value, which, current_device()),
                               "no usable GPU");
  return value;
}
#endif

class GpuMachine final : public Machine {
 public:
  Gpu current_gpu() const override {
#ifdef FMHA_WITH_HIP
    hipDeviceProp_t properties{};
    check<backends::Unavailable>(hipGetDeviceProperties(&properties, current_device()),
                                 "no usable GPU");
    const char* name = properties.gcnArchName;  // such as gfx90a:sramecc+:xnack-
    return {this, std::string(name, std::strcspn(name, ":")), properties.multiProcessorCount};
#else
    const int capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                           attribute(cudaDevAttrComputeCapabilityMinor);
    return {this, "sm_" + std::to_string(capability), attribute(cudaDevAttrMultiProcessorCount)};
#endif
  }

  const Kernel& mover() const override { return *gpu_common().mover; }
  const Kernel& repairer() const override { return *gpu_common().repairer; }

  void load([[maybe_unused]] const Kernel& kernel) const override {
#ifndef FMHA_WITH_HIP
    check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kernel.shared_bytes),
          "loading a kernel");
#endif
  }

  int registers(const Kernel& kernel) const override {
#ifdef FMHA_WITH_HIP
    if (int count = 0; kernel.loaded) {
      check(hipFuncGetAttribute(&count, HIP_FUNC_ATTRIBUTE_NUM_REGS, handle_of(kernel)),
            "reading a kernel's attributes");
      return count;
    }
#endif
    FMHA_GPU(FuncAttributes) attributes{};
    check(FMHA_GPU(FuncGetAttributes)(&attributes, kernel.function),
          "reading a kernel's attributes");
    return attributes.numRegs;
  }

  void launch(const Kernel& kernel, int blocks, const void* params, void* stream) const override {
    void* argument = const_cast<void*>(params);
#ifdef FMHA_WITH_HIP
    if (kernel.loaded) {
      return check(hipModuleLaunchKernel(handle_of(kernel), blocks, 1, 1, kernel.threads, 1, 1,
                                         kernel.shared_bytes, static_cast<Stream>(stream),
                                         &argument, nullptr),
                   "launching a kernel");
    }
#else
    if (kernel.starts_early && attribute(cudaDevAttrComputeCapabilityMajor) >= 9) {
      cudaLaunchAttribute early{};
      early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
      early.val.programmaticStreamSerializationAllowed = 1;
      const cudaLaunchConfig_t config{dim3(blocks),
                                      dim3(kernel.threads),
                                      static_cast<size_t>(kernel.shared_bytes),
                                      static_cast<Stream>(stream),
                                      &early,
                                      1};
      return check(cudaLaunchKernelExC(&config, kernel.function, &argument), "launching a kernel");
    }
#endif
    check(FMHA_GPU(LaunchKernel)(kernel.function, dim3(blocks), dim3(kernel.threads), &argument,
                                 kernel.shared_bytes, static_cast<Stream>(stream)),
          "launching a kernel");
  }

  std::shared_ptr<void> upload(const void* data, size_t bytes) const override {
    void* memory = nullptr;
    check(FMHA_GPU(Malloc)(&memory, bytes), "allocating a plan's tables");
    std::shared_ptr<void> owner(memory, FMHA_GPU(Free));
    check(FMHA_GPU(Memcpy)(memory, data, bytes, FMHA_GPU(MemcpyHostToDevice)),
          "copying a plan's tables");
    check(FMHA_GPU(StreamSynchronize)(nullptr), "copying a plan's tables");
    return owner;
  }
};

}  // namespace

const Machine& gpu_machine() {
  static const GpuMachine kMachine;
  return kMachine;
}

const void* load_function([[maybe_unused]] const std::string& binary,
                          [[maybe_unused]] const std::string& name) {
  constexpr const char* kAction = "loading a compiled kernel";
#if defined(FMHA_WITH_HIP)
  hipModule_t module = nullptr;
  hipFunction_t function = nullptr;
  check(hipModuleLoadData(&module, binary.data()), kAction);
  check(hipModuleGetFunction(&function, module, name.c_str()), kAction);
  return function;
#elif CUDART_VERSION >= 12080
  cudaLibrary_t library = nullptr;
  cudaKernel_t function = nullptr;
  check(cudaLibraryLoadData(&library, binary.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        kAction);
  check(cudaLibraryGetKernel(&function, library, name.c_str()), kAction);
  return function;
#else
  throw backends::Unavailable(std::string(kAction) + " needs a build with CUDA 12.8 or later");
#endif
}

}  // namespace fmha::kernels
