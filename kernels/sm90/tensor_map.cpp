#include "sm90/tensor_map.hpp"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <span>
#include <stdexcept>
#include <string>

#include "common/shared_tile.hpp"
#include "emulator/nvidia/tensor_map.hpp"
#include "variant/mask.hpp"

namespace fmha::kernels::sm90 {
namespace {

constexpr int kColumnBytes = 2;                   // so fp8 values go in pairs
constexpr int64_t kWrapBytes = int64_t{1} << 34;  // times kRaggedRows, this is 2^64

// Asking the runtime for it keeps the driver out of the link.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
  const cudaError_t status = cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function,
                                                              12000, cudaEnableDefault, &found);
#else
  const cudaError_t status =
      cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault, &found);
#endif
  if (status != cudaSuccess || found != cudaDriverEntryPointSuccess) {
    throw std::runtime_error("the driver has no cuTensorMapEncodeTiled; update it");
  }
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

PFN_cuTensorMapEncodeTiled_v12000 encoder_of(const Machine& machine) {
  if (machine.is_emulated()) return emulator::encode_tensor_map;
  static const auto kDrivers = find_encoder();
  return kDrivers;
}

cuuint64_t wide(int64_t value) { return static_cast<cuuint64_t>(value); }

void encode_into(TensorMap& map, const Machine& machine, const void* data, const TensorShape& shape,
                 const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box) {
  const auto encode = encoder_of(machine);
  const cuuint32_t every_element[] = {1, 1, 1, 1, 1};
  const auto encode_map = [&] {
    return encode(&map.descriptor, CU_TENSOR_MAP_DATA_TYPE_UINT16, 5, const_cast<void*>(data),
                  sizes, strides, box, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE,
                  CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = encode_map();
  // A thread has no context until it calls the runtime.
  if (int device = 0; status == CUDA_ERROR_INVALID_CONTEXT &&
                      cudaGetDevice(&device) == cudaSuccess &&
                      cudaSetDevice(device) == cudaSuccess) {
    status = encode_map();
  }
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("the driver refused a tensor map for " + std::string(shape.name) +
                             " (error " + std::to_string(status) + ")");
  }
}

// A ragged map stops at the end of a sequence, wherever that is. Its sequence axis counts rows too,
// and row r of a sequence of n rows that ends at e is at row = kRaggedRows - n + r, sequence = e.
// So the rows past the sequence are past the row axis. That address is kRaggedRows rows too far,
// which the last axis takes back by wrapping round 2^64. An earlier start cannot do that, since a
// load that is out of bounds still touches the start.
TensorMap make_map(const Machine& machine, const void* data, const TensorShape& shape, int box_rows,
                   bool ragged, int box_heads, bool heads_first) {
  const auto bytes = [&](int64_t stride) { return wide(stride * shape.element_bytes); };
  cuuint64_t sizes[] = {bytes(shape.columns) / kColumnBytes, wide(shape.rows), wide(shape.batch),
                        wide(shape.heads), 1};
  cuuint64_t strides[] = {bytes(shape.strides.row), bytes(shape.strides.batch),
                          bytes(shape.strides.head), bytes(shape.strides.row)};
  TensorMap map{{}, 1, 0};
  if (ragged) {
    map.batch_step = static_cast<int>(batch_rows(shape));
    map.last = kRaggedRows;
    sizes[1] = kRaggedRows;
    sizes[2] = wide((shape.batch - 1) * map.batch_step + shape.rows + 1);
    sizes[4] = kRaggedRows + 1;
    strides[1] = strides[0];
    strides[3] = kWrapBytes - strides[0];
  }
  cuuint32_t box[] = {kPanelColumns, static_cast<cuuint32_t>(box_rows), 1,
                      static_cast<cuuint32_t>(box_heads), 1};
  if (heads_first) {
    std::rotate(sizes + 1, sizes + 3, sizes + 4);
    std::rotate(strides, strides + 2, strides + 3);
    std::rotate(box + 1, box + 3, box + 4);
  }
  encode_into(map, machine, data, shape, sizes, strides, box);
  return map;
}

}  // namespace

int64_t batch_rows(const TensorShape& shape) {
  return shape.batch == 1 ? 0 : shape.strides.batch / shape.strides.row;
}

TensorMap make_tensor_map(const Machine& machine, const void* data, const TensorShape& shape,
                          int box_rows, bool ragged, int box_heads) {
  return make_map(machine, data, shape, box_rows, ragged, box_heads, false);
}

TensorMap make_packed_map(const Machine& machine, const void* data, const TensorShape& shape,
                          int box_rows, int box_heads) {
  return make_map(machine, data, shape, box_rows, true, box_heads, true);
}

TensorMap make_patch_map(const Machine& machine, const void* data, const TensorShape& shape,
                         int box_rows, int64_t grid_width) {
  const auto bytes = [&](int64_t stride) { return wide(stride * shape.element_bytes); };
  TensorMap map{{}, static_cast<int>(batch_rows(shape)), 0};
  const cuuint64_t sizes[] = {bytes(shape.columns) / kColumnBytes, wide(shape.rows),
                              wide((shape.batch - 1) * map.batch_step + shape.rows),
                              wide(shape.heads), kPatchHeight};
  const cuuint64_t strides[] = {bytes(shape.strides.row), bytes(shape.strides.row),
                                bytes(shape.strides.head), bytes(shape.strides.row * grid_width)};
  const cuuint32_t box[] = {kPanelColumns, kPatchWidth, 1, 1,
                            static_cast<cuuint32_t>(box_rows / kPatchWidth)};
  encode_into(map, machine, data, shape, sizes, strides, box);
  return map;
}

bool can_be_ragged(const TensorShape& shape) {
  const fmha_strides& strides = shape.strides;
  return strides.row * shape.element_bytes < kWrapBytes &&
         (shape.batch == 1 || (strides.row > 0 && strides.batch % strides.row == 0 &&
                               batch_rows(shape) <= kRaggedRows / shape.batch));
}

std::string copy_refusal(const TensorShape& shape) {
  if (is_copyable(shape) && shape.columns * shape.element_bytes % 16 == 0) return "";
  return "the head dim and strides of " + std::string(shape.name) +
         " must be multiples of 16 bytes";
}

std::string tma_refusal(const fmha_problem& problem) {
  const Shapes shapes(problem);
  if (problem.v.column != 1 && problem.v.row != 1) return "v needs contiguous rows or columns";
  const TensorShape* const all[] = {
      &shapes.q,   &shapes.k,  &shapes.o,  problem.v.column == 1 ? &shapes.v : &shapes.q,
      &shapes.d_o, &shapes.dq, &shapes.dk, &shapes.dv};
  for (const TensorShape* copied : std::span(all, problem.direction == FMHA_BACKWARD ? 8 : 4)) {
    const TensorShape& shape = *copied;
    if (std::string reason = copy_refusal(shape); !reason.empty()) return reason;
    if (problem.sequence_count > 0 && shape.rows > 0 && shape.batch > 0 && !can_be_ragged(shape)) {
      return "the batch entries of " + std::string(shape.name) +
             " must be a whole number of rows apart";
    }
  }
  return "";
}

}  // namespace fmha::kernels::sm90
