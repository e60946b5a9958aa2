// The twin's two products on tensor cores: values in float64, and sigma's sums in tf32. Operands
// come straight from global memory, through L1. A whole warp calls each function.
#pragma once

#include <type_traits>

#include "reference/gpu/mma.cuh"
#include "reference/gpu/tile.cuh"

namespace fmha::reference::gpu {

template <int Count>
struct alignas(Count * sizeof(Word)) Run {
  Word at[Count];
};

template <int Count>
__device__ __forceinline__ Run<Count> load_run(const Word* first) {
  return *reinterpret_cast<const Run<Count>*>(first);
}

// Asks for rows that are needed soon. The whole block calls it.
__device__ __forceinline__ void expect(const Rows& rows) {
  constexpr int kLine = 128 / sizeof(Word);
  for (int at = static_cast<int>(threadIdx.x) * kLine; at < rows.count * rows.pitch;
       at += kThreads * kLine) {
    prefetch(rows.data + at);
  }
}

// This thread's share of own others^T. Terms may come in any order, so a lane takes two neighbours.
__device__ __forceinline__ void dot_rows(const Rows& own, const Rows& others, Dots& dots) {
  const Word* left[2];
  const Word* right[kWarpSteps];
#pragma unroll
  for (int n = 0; n < 2; ++n) left[n] = own.at(own_cell(0, n).row(), 2 * in_quad());
#pragma unroll
  for (int n = 0; n < kWarpSteps; ++n) {
    right[n] = others.at(own_cell(n, 0).step * kStep + quad(), 2 * in_quad());
  }

  double sums[kWarpSteps][4] = {};
#pragma unroll 1
  for (int panel = 0; panel < own.pitch; panel += kPanel) {
#pragma unroll
    for (int column = 0; column < kPanel; column += kSquare) {
      const int at = (panel + column) * kSquare;
      const Run<2> top = load_run<2>(left[0] + at);
      const Run<2> bottom = load_run<2>(left[1] + at);
      const double a[4] = {exact_of(top.at[0]), exact_of(bottom.at[0]), exact_of(top.at[1]),
                           exact_of(bottom.at[1])};
      double b[kWarpSteps][2];
#pragma unroll
      for (int n = 0; n < kWarpSteps; ++n) {
        const Run<2> run = load_run<2>(right[n] + at);
        b[n][0] = exact_of(run.at[0]);
        b[n][1] = exact_of(run.at[1]);
      }
      multiply_add(a, b, sums);
    }
  }
#pragma unroll
  for (int n = 0; n < 4 * kWarpSteps; ++n) dots[n / 4][n % 4] = sums[n / 4][n % 2 * 2 + n % 4 / 2];
}

// Adds half of tf32's last place, so that mma's truncation rounds.
__device__ __forceinline__ float rounded(float x) {
  return same_bits<float>(same_bits<Word>(x) + 0x1000);
}

// What mma's truncation leaves out.
__device__ __forceinline__ float tail(float x) {
  return x - same_bits<float>(same_bits<Word>(x) & ~0x1FFFU);
}

// One step of one sum. `convert` turns a word of the operand into its factor. Terms that may cancel
// need more of their weights than tf32 holds, and get them from a second product.
template <bool MayCancel = false, class T, class Convert>
__device__ __forceinline__ void add_step(Cells<T>& weights, int step, const Run<4> (&rows)[2],
                                         Convert convert, Accumulator<T>& sum) {
  T b[4][2];
#pragma unroll
  for (int n = 0; n < 8; ++n) b[n / 2][n % 2] = convert(rows[n % 2].at[n / 2]);
#pragma unroll
  for (int band = 0; band < 2; ++band) {
    const auto add = [&](auto prepare, T(&c)[4][4]) {
      T a[4];
#pragma unroll
      for (int slot = 0; slot < 4; ++slot)
        a[slot] = prepare(weights[{first_summed_band() + band, step, lane(), slot}]);
      multiply_add(a, b, c);
    };
    if constexpr (std::is_same_v<T, double>) {
      add([](T x) { return x; }, sum.data[band]);
    } else {  // mma truncates as it adds, which would shrink a long sum
      T subtotal[4][4] = {};
      if (MayCancel) add([](T x) { return tail(x); }, subtotal);
      add([](T x) { return MayCancel ? x : rounded(x); }, subtotal);
#pragma unroll
      for (int n = 0; n < 16; ++n) sum.data[band][n / 4][n % 4] += subtotal[n / 4][n % 4];
    }
  }
}

// sums += weights operand, over the panel from `column` on. Narrow elements are exact in tf32.
template <Common Kind>
__device__ __forceinline__ void accumulate(Weights& weights, const Rows& operand, int column,
                                           Word unit, Accumulators& sums) {
  const auto load = [&](int step, int n) {
    return load_run<4>(operand.at(step * kStep + 2 * in_quad() + n, column + 4 * quad()));
  };
  const auto exact = [](Word x) { return exact_of(x); };
  const auto narrow = [&](Word x) { return narrow_of(x, unit); };
  const auto squared = [&](Word x) { return rounded(narrow(x) * narrow(x)); };
  Run<4> next[2] = {load(0, 0), load(0, 1)};
#pragma unroll 1
  for (int step = 0; step * kStep < operand.count; ++step) {
    const Run<4> rows[2] = {next[0], next[1]};
    next[0] = load(step + 1, 0);
    next[1] = load(step + 1, 1);
    add_step(weights.value, step, rows, exact, sums.value);
    add_step(weights.spread, step, rows, squared, sums.spread);
    if constexpr (Kind == Common::kSquares) {
      add_step(weights.common, step, rows, squared, sums.common);
    } else {
      add_step<Kind == Common::kFp8ThatCancels>(weights.common, step, rows, narrow, sums.common);
    }
  }
}

}  // namespace fmha::reference::gpu
