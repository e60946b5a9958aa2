#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "device/device.hpp"

namespace fmha::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported here, so the next caller must not find it
  throw DeviceError(std::string(action) + ": " + cudaGetErrorString(status));
}

}  // namespace fmha::cuda
