// Matrix products on square tiles with plain multiply-adds. Each of a block's 256 threads holds
// kEach x kEach results. Every function here is called by the whole block.
#pragma once

#include "reference/envelope.hpp"
#include "reference/gpu/vendor.cuh"

namespace fmha::reference::gpu {

inline constexpr int kTile = kSharedBytes > 65536 ? 64 : 32;
inline constexpr int kSide = 16;  // threads along either side of a tile
inline constexpr int kThreads = kSide * kSide;
inline constexpr int kEach = kTile / kSide;
inline constexpr int kDepth = 32;         // terms staged at once
inline constexpr int kPitch = kTile + 1;  // spreads a column over the banks
// A thread issues all its loads for a stage before it uses one, so that their latencies overlap.
inline constexpr int kLoads = kTile * kDepth / kThreads;

extern __shared__ double shared_memory[];

template <class T>
using Results = T[kEach][kEach];

// Where this thread's results lie in the tile.
__device__ __forceinline__ int row_of(int r) {
  return static_cast<int>(threadIdx.x / kSide) + r * kSide;
}
__device__ __forceinline__ int column_of(int c) {
  return static_cast<int>(threadIdx.x % kSide) + c * kSide;
}

template <class Visit>
__device__ __forceinline__ void for_each_result(Visit visit) {
#pragma unroll
  for (int r = 0; r < kEach; ++r) {
#pragma unroll
    for (int c = 0; c < kEach; ++c) visit(r, c);
  }
}

// Calls visit(r, c, values[r][c], plain). Only the plain case is unrolled: sixteen copies of tanh
// and Philox in each kernel would multiply the time to compile it.
template <class Visit>
__device__ __forceinline__ void for_each_of(const Results<double>& values, bool plain,
                                            Visit visit) {
  if (plain) return for_each_result([&](int r, int c) { visit(r, c, values[r][c], true); });
  Results<double> copy;  // indexed at run time, which takes it out of the registers
  for_each_result([&](int r, int c) { copy[r][c] = values[r][c]; });
#pragma unroll 1
  for (int n = 0; n < kEach * kEach; ++n) {
    visit(n / kEach, n % kEach, copy[n / kEach][n % kEach], false);
  }
}

// Up to kTile dense rows of an input. Everything around them reads as 0.
struct Rows {
  const std::uint16_t* data;
  Element element;
  int count;
  Index columns;

  __device__ __forceinline__ std::uint32_t bits(int row, Index column) const {
    return row < count && column < columns ? data[row * columns + column] : 0;
  }
};

// Some rows and columns of an input, in the three forms that the sums need.
struct Operand {
  double exact[kDepth][kPitch];
  float narrow[kDepth][kPitch];
  float squares[kDepth][kPitch];
};

// Some columns of two inputs, transposed.
struct Factors {
  double left[kDepth][kPitch];
  double right[kDepth][kPitch];
};

// sum += a^T b, over kDepth rows of each.
template <class T>
__device__ __forceinline__ void add_product(const T (*a)[kPitch], const T (*b)[kPitch],
                                            Results<T>& sum) {
#pragma unroll 4
  for (int k = 0; k < kDepth; ++k) {
    for_each_result([&](int r, int c) { sum[r][c] += a[k][row_of(r)] * b[k][column_of(c)]; });
  }
}

// The same by way of a subtotal, which a long float32 sum needs to keep growing.
__device__ __forceinline__ void add_subtotal(const float (*a)[kPitch], const float (*b)[kPitch],
                                             Results<float>& sum) {
  Results<float> subtotal = {};
  add_product(a, b, subtotal);
  for_each_result([&](int r, int c) { sum[r][c] += subtotal[r][c]; });
}

// sum += a b^T. `stage` is free again afterwards.
__device__ __forceinline__ void dot_rows(const Rows& a, const Rows& b, Factors& stage,
                                         Results<double>& sum) {
  const int k = static_cast<int>(threadIdx.x % kDepth);
  const auto row = [](int load) {
    return (load * kThreads + static_cast<int>(threadIdx.x)) / kDepth;
  };
  for (Index first = 0; first < a.columns; first += kDepth) {
    std::uint32_t left[kLoads];
    std::uint32_t right[kLoads];
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      left[load] = a.bits(row(load), first + k);
      right[load] = b.bits(row(load), first + k);
    }
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      stage.left[k][row(load)] = decode(a.element, left[load]);
      stage.right[k][row(load)] = decode(b.element, right[load]);
    }
    __syncthreads();
    add_product(stage.left, stage.right, sum);
    __syncthreads();
  }
}

// Stages kDepth rows and kTile columns, and waits for them.
__device__ __forceinline__ void stage_operand(const Rows& rows, int first_row, Index first_column,
                                              double per_unit, Operand& stage) {
  const int column = static_cast<int>(threadIdx.x % kTile);
  const auto row = [](int load) {
    return (load * kThreads + static_cast<int>(threadIdx.x)) / kTile;
  };
  std::uint32_t bits[kLoads];
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
    bits[load] = rows.bits(first_row + row(load), first_column + column);
  }
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
    const int k = row(load);
    const double x = decode(rows.element, bits[load]);
    const float narrow = narrow_element(x, per_unit);
    stage.exact[k][column] = x;
    stage.narrow[k][column] = narrow;
    stage.squares[k][column] = narrow * narrow;
  }
  __syncthreads();
}

}  // namespace fmha::reference::gpu
