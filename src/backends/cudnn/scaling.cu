#include "backends/cudnn/scaling.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "target/fp8.cuh"

namespace fmha::cudnn {
namespace {

using kernels::Element;

constexpr int kTensors = static_cast<int>(Scaled::kCount);
constexpr int kThreads = 256;
constexpr int kPieceColumns = 8;
constexpr std::uint64_t kAlignment = 256;

static_assert(static_cast<int>(Scaled::kDo) == FMHA_SCALE_DO &&
              static_cast<int>(Scaled::kS) == FMHA_SCALE_COUNT);

// A power of two, so that bf16 holds every true value exactly.
__device__ float scale_for(float amax, float room) {
  if (!(amax > 0 && amax < kernels::kInfinity)) return 1;
  return exp2f(fminf(floorf(log2f(room) - log2f(amax)), 100));
}

// A thread for each tensor.
__global__ void choose_factors(Factors* all, const float* given, float weight_scale,
                               float largest) {
  const auto tensor = static_cast<Scaled>(threadIdx.x);
  Factors& factors = all[threadIdx.x];
  if (tensor < Scaled::kS) {
    factors = {1 / given[threadIdx.x], given[threadIdx.x], 0};
    return;
  }
  // Under GQA cuDNN stores each query head's share of dK and dV, and then their sum, at one scale.
  const float room = largest / (tensor == Scaled::kDp ? 2.0F : 8.0F);
  const float scale = tensor == Scaled::kS ? weight_scale : scale_for(factors.amax, room);
  factors = {scale, 1 / scale, 0};
}

__global__ void widen_gradient(Element type, Gradient shape, const std::uint8_t* narrow,
                               std::uint16_t* wide, const Factors* factors) {
  std::int64_t index = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto take = [&](std::int64_t extent) {
    const std::int64_t place = index % extent;
    index /= extent;
    return place;
  };
  std::int64_t offset = take(shape.columns / kPieceColumns) * kPieceColumns;
  offset += take(shape.rows) * shape.strides.row;
  offset += take(shape.heads) * shape.strides.head;
  if (index >= shape.batches) return;
  offset += index * shape.strides.batch;

  const uint2 codes = *reinterpret_cast<const uint2*>(narrow + offset);
  const auto widen_two = [&, descale = factors->descale](std::uint32_t two) {
    const auto values = kernels::unpack_codes(type, two);
    return kernels::pack<Element::kBf16>(values[0] * descale, values[1] * descale);
  };
  *reinterpret_cast<uint4*>(wide + offset) = {widen_two(codes.x), widen_two(codes.x >> 16),
                                              widen_two(codes.y), widen_two(codes.y >> 16)};
}

void require_launch(const char* what) {
  const cudaError_t error = cudaGetLastError();
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string(what) + " for cuDNN: " + cudaGetErrorString(error));
}

float largest_number(fmha_type type) { return kernels::largest_of(static_cast<Element>(type)); }

// cuDNN rounds weights of at most 1, after dropout has scaled them up.
float weight_scale_of(const fmha_problem& p) {
  const double keep = 1 - p.drop_256ths / 256.0;
  return static_cast<float>(largest_number(p.input_type) * keep / std::max(p.weight_range, 1.0));
}

std::uint64_t bytes_spanned(const Gradient& g) {
  const std::uint64_t bytes = (g.batches - 1) * g.strides.batch + (g.heads - 1) * g.strides.head +
                              (g.rows - 1) * g.strides.row + g.columns;
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

int index_of_gradient(Scaled tensor) {
  return static_cast<int>(tensor) - static_cast<int>(Scaled::kDq);
}

}  // namespace

Scaling::Scaling(const fmha_problem& p, Constants& constants)
    : type_(p.input_type),
      backward_(p.direction == FMHA_BACKWARD),
      weight_scale_(weight_scale_of(p)) {
  const std::array<Factors, kTensors> unmeasured = {};
  factors_ = static_cast<Factors*>(constants.add(&unmeasured, sizeof unmeasured));
  if (!backward_) return;
  gradients_ = {Gradient{0, p.b, p.h, p.s, p.d, p.dq}, Gradient{0, p.b, p.h_k, p.s_k, p.d, p.dk},
                Gradient{0, p.b, p.h_k, p.s_k, p.d_v, p.dv}};
  for (Gradient& gradient : gradients_) {
    gradient.offset = workspace_bytes_;
    workspace_bytes_ += bytes_spanned(gradient);
  }
}

void* Scaling::narrow_gradient(Scaled tensor, void* workspace) const {
  return static_cast<std::uint8_t*>(workspace) + gradients_.at(index_of_gradient(tensor)).offset;
}

void Scaling::before_launch(const fmha_buffers& buffers, void* stream) const {
  choose_factors<<<1, kTensors, 0, static_cast<cudaStream_t>(stream)>>>(
      factors_, buffers.scales, weight_scale_, largest_number(type_));
  require_launch("choosing scales");
}

void Scaling::widen_gradients(const fmha_buffers& buffers, void* stream) const {
  if (!backward_) return;
  for (const auto& [tensor, wide] :
       {std::pair(Scaled::kDq, buffers.dq), std::pair(Scaled::kDk, buffers.dk),
        std::pair(Scaled::kDv, buffers.dv)}) {
    const Gradient& g = gradients_.at(index_of_gradient(tensor));
    const std::int64_t pieces = g.batches * g.heads * g.rows * g.columns / kPieceColumns;
    const auto blocks = static_cast<unsigned>((pieces + kThreads - 1) / kThreads);
    widen_gradient<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
        static_cast<Element>(type_), g,
        static_cast<const std::uint8_t*>(narrow_gradient(tensor, buffers.workspace)),
        static_cast<std::uint16_t*>(wide), factors(tensor));
    require_launch("widening gradients");
  }
}

}  // namespace fmha::cudnn
