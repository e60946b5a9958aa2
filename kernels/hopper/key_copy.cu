#include "hopper/key_copy.hpp"
#include "target/fp8.cuh"
#include "variant/mask.hpp"

namespace fmha::kernels::hopper {
namespace {

constexpr int kWarps = 8;
constexpr int kRowsPerWarp = 8;
constexpr int kBlockRows = kWarps * kRowsPerWarp;

struct Copy {
  Element type;
  const unsigned char* codes;
  fmha_strides strides;
  Piece* wide;
  int heads, rows, pieces;
  int count;  // of blocks of rows, over all heads
};

// Each lane takes one piece of its warp's rows.
FMHA_DEVICE void widen_rows(const Copy& copy, int index) {
  const int blocks = ceil_div(copy.rows, kBlockRows);
  const int head = index / blocks;  // counted over the batch
  const int first = index % blocks * kBlockRows + warp_index() * kRowsPerWarp;
  const int piece = lane_index();
  if (piece >= copy.pieces) return;
  const unsigned char* source =
      copy.codes + head / copy.heads * copy.strides.batch + head % copy.heads * copy.strides.head;
  Codes codes[kRowsPerWarp];
#pragma unroll
  for (int i = 0; i < kRowsPerWarp; ++i) {
    const int row = smaller(first + i, copy.rows - 1);
    codes[i] = reinterpret_cast<const Codes*>(source + row * copy.strides.row)[piece];
  }
  Piece* target = copy.wide + (int64_t{head} * copy.rows + first) * copy.pieces + piece;
#pragma unroll
  for (int i = 0; i < kRowsPerWarp; ++i, target += copy.pieces) {
    const Piece wide = widen(copy.type, codes[i]);
    if (first + i < copy.rows) *target = wide;
  }
}

__global__ void widen_keys(const Copy copy) {
  for (int index = block_index(); index < copy.count; index += static_cast<int>(gridDim.x))
    widen_rows(copy, index);
}

Kernel kernel() { return {reinterpret_cast<const void*>(widen_keys), kWarps * kLanes}; }

}  // namespace

KeyCopy::KeyCopy(Element type, const TensorShape& k, const Gpu& gpu)
    : most_blocks_(gpu.limited ? gpu.sm_count : kMaxLength),
      type_(type),
      strides_(k.strides),
      copy_(k) {
  copy_.strides = dense(k.heads, k.rows, k.columns);
  copy_.element_bytes = 2;
  gpu_machine().load(kernel());
}

void KeyCopy::make(const void* k, void* copy, void* stream) const {
  const int rows = static_cast<int>(copy_.rows);
  const Copy what{type_,
                  static_cast<const unsigned char*>(k),
                  strides_,
                  static_cast<Piece*>(copy),
                  static_cast<int>(copy_.heads),
                  rows,
                  static_cast<int>(copy_.columns / 8),
                  static_cast<int>(copy_.batch * copy_.heads) * ceil_div(rows, kBlockRows)};
  gpu_machine().launch(kernel(), smaller(what.count, most_blocks_), &what, stream);
}

}  // namespace fmha::kernels::hopper
