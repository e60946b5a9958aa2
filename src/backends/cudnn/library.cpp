// Defines the cuDNN functions that the front end calls, each as a jump into libcudnn. The front
// end's own dynamic loading would also open a shared cudart beside our static one, and it gives up
// on a machine that has two of those.
#include "backends/cudnn/library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

// Hidden, so that a library loaded later can never mistake these for cuDNN's own.
#include <cuda_runtime_api.h>
#pragma GCC visibility push(hidden)
#include <cudnn.h>
#pragma GCC visibility pop

#include "fmha/boundary.hpp"

namespace fmha::cudnn {
namespace {

constexpr const char* kLibrary = "libcudnn.so.9";

void* open_library() {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr) return library;
  throw backends::Unavailable(
      fmt::format("{}; install cuDNN 9, or add its directory to LD_LIBRARY_PATH", dlerror()));
}

void* find_symbol(const char* name) {
  static void* const library = open_library();
  void* symbol = dlsym(library, name);
  if (symbol != nullptr) return symbol;
  throw backends::Unavailable(fmt::format("{} has no {}; reinstall cuDNN 9", kLibrary, name));
}

template <auto Function>
auto real(const char* name) {
  static const auto function = reinterpret_cast<decltype(Function)>(find_symbol(name));
  return function;
}

}  // namespace

std::size_t library_version_number() { return cudnnGetVersion(); }

std::size_t header_version_number() { return CUDNN_VERSION; }

std::string version_text(std::size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace fmha::cudnn

using fmha::cudnn::real;

// NOLINTBEGIN(readability-identifier-naming): cuDNN's names
std::size_t cudnnGetVersion() { return real<cudnnGetVersion>(__func__)(); }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return real<cudnnGetErrorString>(__func__)(status);
}

void cudnnGetLastErrorString(char* message, std::size_t size) {
  real<cudnnGetLastErrorString>(__func__)(message, size);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return real<cudnnCreate>(__func__)(handle); }

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return real<cudnnDestroy>(__func__)(handle); }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return real<cudnnSetStream>(__func__)(handle, stream);
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  return real<cudnnGetStream>(__func__)(handle, stream);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  return real<cudnnBackendCreateDescriptor>(__func__)(type, descriptor);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return real<cudnnBackendDestroyDescriptor>(__func__)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t count,
                                       const void* elements) {
  return real<cudnnBackendSetAttribute>(__func__)(descriptor, name, type, count, elements);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t capacity,
                                       std::int64_t* count, void* elements) {
  return real<cudnnBackendGetAttribute>(__func__)(descriptor, name, type, capacity, count,
                                                  elements);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return real<cudnnBackendFinalize>(__func__)(descriptor);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  return real<cudnnBackendExecute>(__func__)(handle, plan, variant_pack);
}

#if CUDNN_VERSION >= 92300
cudnnStatus_t cudnnGetExecutionPlanWorkspaceSize(cudnnHandle_t handle,
                                                 cudnnBackendDescriptor_t plan,
                                                 cudnnBackendDescriptor_t variant_pack,
                                                 std::size_t* bytes) {
  return real<cudnnGetExecutionPlanWorkspaceSize>(__func__)(handle, plan, variant_pack, bytes);
}
#endif
// NOLINTEND(readability-identifier-naming)
