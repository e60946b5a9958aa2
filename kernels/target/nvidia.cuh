// NVIDIA GPUs from sm_80 on.
#pragma once

#include "base/element.hpp"

// Defines a kernel that calls body(params), compiled so that `blocks` of them fit an SM.
#define FMHA_KERNEL(name, Params, threads, blocks, body)          \
  FMHA_LINKAGE __global__ void __launch_bounds__(threads, blocks) \
      name(const __grid_constant__ Params params) {               \
    body(params);                                                 \
  }

namespace fmha::kernels {
inline namespace FMHA_TARGET {

inline constexpr int kLanes = 32;
inline constexpr unsigned kWholeWarp = 0xffffffffU;
inline constexpr bool kFlushesSubnormals = false;  // whether the matrix cores take those for zero

FMHA_DEVICE unsigned thread_index() { return threadIdx.x; }
FMHA_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }

// Barriers that also order memory among their threads.
FMHA_DEVICE void sync_block() { __syncthreads(); }
FMHA_DEVICE void sync_warp() { __syncwarp(); }

FMHA_DEVICE float shuffle_xor(float value, int lanes) {
  return __shfl_xor_sync(kWholeWarp, value, lanes);
}

FMHA_DEVICE bool all_lanes(bool condition) { return __all_sync(kWholeWarp, condition); }

// Tells the compiler that a value is the same in all lanes, so that it and what follows from it
// can live in uniform registers.
FMHA_DEVICE int uniform(int value) { return __shfl_sync(kWholeWarp, value, 0); }

// The same value, but the compiler cannot know. What follows from it is computed here and now,
// rather than once before a loop and then held in registers.
FMHA_DEVICE int afresh(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

FMHA_DEVICE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

FMHA_DEVICE float fast_log2(float x) { return __log2f(x); }
FMHA_DEVICE float fast_inverse(float x) { return __fdividef(1, x); }
FMHA_DEVICE float fast_max(float a, float b) { return fmaxf(a, b); }
FMHA_DEVICE float fused(float a, float b, float c) { return fmaf(a, b, c); }

// A word with its lowest `count` bits set. `count` is not negative, and may pass 32.
FMHA_DEVICE uint32_t low_bits(int count) { return __funnelshift_lc(~0U, 0, count); }

// Rounds two values to nearest even; `low` lands at the lower address.
template <Element Type>
FMHA_DEVICE uint32_t pack(float low, float high) {
  uint32_t pair;
  if constexpr (Type == Element::kFp16) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  }
  return pair;
}

template <Element Type>
FMHA_DEVICE Vector<float, 2> unpack(uint32_t pair) {
  if constexpr (Type == Element::kBf16) return unpack_bf16(pair);
  Vector<float, 2> values;
  asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2;"
      "cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(values[0]), "=f"(values[1])
      : "r"(pair));
  return values;
}

// The address of the block's dynamic shared memory, a multiple of 1024.
FMHA_DEVICE uint32_t shared_base() {
  extern __shared__ __align__(1024) unsigned char dynamic_shared[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(dynamic_shared));
}

template <class Value>
FMHA_DEVICE Value& shared_at(uint32_t address) {
  return *static_cast<Value*>(__cvta_shared_to_generic(address));
}

// Starts copying 16 bytes to shared memory, or writes zeros there and reads nothing.
FMHA_DEVICE void copy_async(uint32_t target, const void* source, bool valid) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(valid ? 16 : 0)
               : "memory");
}

// Waits for the calling thread's own copies.
FMHA_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Adds kAddWidth floats to global memory, each atomically. The vector form came with CUDA 12.1.
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ != 12 || __CUDACC_VER_MINOR__ > 0)
inline constexpr int kAddWidth = 4;
FMHA_DEVICE void add_to_global(float* target, const float* values) {
  asm volatile("red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(target),
               "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
               : "memory");
}
#else
inline constexpr int kAddWidth = 1;
FMHA_DEVICE void add_to_global(float* target, const float* values) { atomicAdd(target, *values); }
#endif

// Counters in global memory. Whoever has awaited a count also sees what the blocks that counted did
// before their last barrier.
FMHA_DEVICE int take_ticket(int* counter) { return atomicAdd(counter, 1); }

FMHA_DEVICE void count_up(int* counter) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
}

FMHA_DEVICE int read_count(const int* counter) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

// The count must not pass `most` meanwhile, which the emulator checks.
FMHA_DEVICE void await(const int* counter, int least, int /*most*/) {
  while (read_count(counter) < least) {
  }
}

// Atomic operations on 64 bits of global memory. One thread's reach a word in their order.
FMHA_DEVICE void lower_to(uint64_t* word, uint64_t value) {
  asm volatile("red.relaxed.gpu.global.min.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

FMHA_DEVICE void raise_to(uint64_t* word, uint64_t value) {
  asm volatile("red.relaxed.gpu.global.max.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

FMHA_DEVICE void keep_bits(uint64_t* word, uint64_t bits) {
  asm volatile("red.relaxed.gpu.global.and.b64 [%0], %1;" ::"l"(word), "l"(bits) : "memory");
}

// Not on AMD, whose kernels have no compare-and-swap, so that a compiler's loop of them shows.
FMHA_DEVICE void replace(uint64_t* word, uint64_t expected, uint64_t value) {
  asm volatile("{ .reg .b64 old; atom.relaxed.gpu.global.cas.b64 old, [%0], %1, %2; }" ::"l"(word),
               "l"(expected), "l"(value)
               : "memory");
}

// Gives the old value. `Ordered` makes it both an acquire and a release.
template <bool Ordered>
FMHA_DEVICE uint64_t add_to_word(uint64_t* word, uint64_t value) {
  uint64_t old;
  if constexpr (Ordered) {
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(old)
                 : "l"(word), "l"(value)
                 : "memory");
  } else {
    asm volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(old)
                 : "l"(word), "l"(value)
                 : "memory");
  }
  return old;
}

// A kernel that is launched to start early may do so once all blocks of this one have called this.
FMHA_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// For such a kernel: waits until the one before has ended, and its writes show.
FMHA_DEVICE void wait_for_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Four 8 x 8 matrices, whose rows lanes 0 to 7, 8 to 15 and so on point to.
template <bool Transposed>
FMHA_DEVICE void ldmatrix(uint32_t* pairs, uint32_t address) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
  }
}

// d += a b, m16n8k16.
template <Element Type>
FMHA_DEVICE void mma(float* d, const uint32_t* a, const uint32_t* b) {
#define FMHA_MMA(TYPE)                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (Type == Element::kFp16) {
    FMHA_MMA("f16");
  } else {
    FMHA_MMA("bf16");
  }
#undef FMHA_MMA
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
