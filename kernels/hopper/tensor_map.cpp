#include "hopper/tensor_map.hpp"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <stdexcept>

#include "common/shared_tile.hpp"

namespace fmha::kernels::hopper {
namespace {

constexpr int kElementBytes = 2;

// Asking the runtime for it keeps the driver out of the link.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
  const cudaError_t status = cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function,
                                                              12000, cudaEnableDefault, &found);
  if (status != cudaSuccess || found != cudaDriverEntryPointSuccess) {
    throw std::runtime_error("the driver has no cuTensorMapEncodeTiled; update it");
  }
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

CUtensorMap make_tensor_map(const void* data, const TensorShape& shape, int box_rows) {
  static const auto encode = find_encoder();
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t sizes[] = {wide(shape.columns), wide(shape.rows), wide(shape.heads),
                              wide(shape.batch)};
  const cuuint64_t strides[] = {wide(shape.strides.row * kElementBytes),
                                wide(shape.strides.head * kElementBytes),
                                wide(shape.strides.batch * kElementBytes)};
  const cuuint32_t box[] = {kPanelColumns, static_cast<cuuint32_t>(box_rows), 1, 1};
  const cuuint32_t every_element[] = {1, 1, 1, 1};
  CUtensorMap map{};
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void*>(data), sizes, strides, box,
             every_element, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("the driver refused a tensor map for " + std::string(shape.name) +
                             " (error " + std::to_string(status) + ")");
  }
  return map;
}

}  // namespace

void MapCache::update(CUtensorMap& map, const void* data, const TensorShape& shape, int box_rows) {
  if (std::ranges::count(built_for_, std::pair<const CUtensorMap*, const void*>(&map, data)) > 0) {
    ++hits_;
    return;
  }
  ++misses_;
  map = make_tensor_map(data, shape, box_rows);
  std::erase_if(built_for_, [&](const auto& entry) { return entry.first == &map; });
  built_for_.emplace_back(&map, data);
}

std::string MapCache::report() const {
  return "TMA descriptor cache: " + std::to_string(hits_) + " hits, " + std::to_string(misses_) +
         " misses";
}

}  // namespace fmha::kernels::hopper
