#include "hopper/tensor_map.hpp"

#include <cudaTypedefs.h>

#include <string>

#include "hopper/params.hpp"
#include "runtime/launch.hpp"
#include "runtime/plan.hpp"

namespace fmha::kernels::hopper {
namespace {

constexpr int kElementBytes = 2;

// Asking the runtime for it keeps the driver out of the link.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                         cudaEnableDefault, &found),
        "looking up cuTensorMapEncodeTiled");
  if (found != cudaDriverEntryPointSuccess) {
    throw std::runtime_error("the driver has no cuTensorMapEncodeTiled; update it");
  }
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

}  // namespace

Shapes::Shapes(const fmha_problem& p)
    : q{"q", p.b, p.h, p.s, p.d, p.q},
      k{"k", p.b, p.h_k, p.s_k, p.d, p.k},
      v{"v", p.b, p.h_k, p.s_k, p.d_v, p.v},
      o{"o", p.b, p.h, p.s, p.d_v, p.o},
      d_o{"do", p.b, p.h, p.s, p.d_v, p.d_o},
      dq{"dq", p.b, p.h, p.s, p.d, p.dq},
      dk{"dk", p.b, p.h_k, p.s_k, p.d, p.dk},
      dv{"dv", p.b, p.h_k, p.s_k, p.d_v, p.dv} {}

void check_copyable(const TensorShape& shape) {
  const auto fits = [](int64_t stride) {
    return stride >= 0 && stride % 8 == 0 && stride < (int64_t{1} << 40) / kElementBytes;
  };
  const fmha_strides& strides = shape.strides;
  if (strides.column != 1 || !fits(strides.row) || !fits(strides.head) || !fits(strides.batch)) {
    throw Unsupported(std::string(shape.name) +
                      " needs contiguous rows, and other strides that are multiples of 8 elements "
                      "below 2^39");
  }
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

}  // namespace fmha::kernels::hopper
