#include "fp8_codes_kernels.hpp"
#include "target/fp8.cuh"

namespace fmha::testing {
namespace {

using kernels::Codes;
using kernels::Element;
using kernels::Piece;

__global__ void widen_all(Element type, const Codes* codes, Piece* pieces) {
  pieces[blockIdx.x] = kernels::widen(type, codes[blockIdx.x]);
}

__global__ void round_all(Element type, const float* values, uint32_t* fours) {
  fours[blockIdx.x] = kernels::pack_codes(type, values[blockIdx.x], 0, 0, values[blockIdx.x]);
}

}  // namespace

void widen_on_gpu(Element type, const void* codes, void* pieces, int count, void* stream) {
  widen_all<<<count, 1, 0, static_cast<cudaStream_t>(stream)>>>(
      type, static_cast<const Codes*>(codes), static_cast<Piece*>(pieces));
}

void round_on_gpu(Element type, const void* values, void* fours, int count, void* stream) {
  round_all<<<count, 1, 0, static_cast<cudaStream_t>(stream)>>>(
      type, static_cast<const float*>(values), static_cast<uint32_t*>(fours));
}

}  // namespace fmha::testing
