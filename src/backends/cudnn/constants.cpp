#include "backends/cudnn/constants.hpp"

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <stdexcept>

namespace fmha::cudnn {

void* Constants::add(const void* data, std::size_t bytes) {
  const auto require = [&](cudaError_t error) {
    if (error == cudaSuccess) return;
    throw std::runtime_error(
        fmt::format("copying {} bytes of lengths, offsets or seeds for cuDNN: {}", bytes,
                    cudaGetErrorString(error)));
  };
  void* array = nullptr;
  require(cudaMalloc(&array, bytes));
  arrays_.emplace_back(array);
  require(cudaMemcpy(array, data, bytes, cudaMemcpyHostToDevice));
  // A copy from pageable memory may return before it has arrived.
  require(cudaStreamSynchronize(nullptr));
  return array;
}

void Constants::Free::operator()(void* array) const { cudaFree(array); }

}  // namespace fmha::cudnn
