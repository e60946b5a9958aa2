// AMD's CDNA 2, 3 and 4. It uses compiler builtins alone, so that it needs no device library.
#pragma once

#include <hip/hip_runtime_api.h>  // for the compiler's host stubs

#include "base/element.hpp"

#define FMHA_KERNEL(name, Params, threads, blocks, body)                                         \
  FMHA_LINKAGE __attribute__((global, amdgpu_flat_work_group_size(threads, threads))) void name( \
      Params) {                                                                                  \
    body(kernel_argument<Params>());                                                             \
  }

namespace fmha::kernels {
inline namespace FMHA_TARGET {

inline constexpr int kLanes = 64;

// Read where it lies. Given its name, clang copies it to scratch memory or holds it in more scalar
// registers than there are. Only a C cast changes the address space.
template <class Params>
FMHA_DEVICE const Params& kernel_argument() {
  return *(const Params*)__builtin_amdgcn_kernarg_segment_ptr();
}

// The same part of the kernel's argument, but the compiler cannot know. It would otherwise read all
// its fields before a loop, and spill them.
template <class Part>
FMHA_DEVICE const Part& read_afresh(const Part& part) {
  auto* constant = (__attribute__((address_space(4))) const Part*)&part;
  asm volatile("" : "+s"(constant));
  return *(const Part*)constant;
}

// Likewise for a lane's own value, each comparison of which takes two scalar registers.
FMHA_DEVICE unsigned compare_afresh(unsigned value) {
  asm volatile("" : "+v"(value));
  return value;
}

// A pointer that might be to LDS gets slower instructions, and no atomic addition of floats.
template <class Value>
FMHA_DEVICE auto in_global(Value* pointer) {
  return (__attribute__((address_space(1))) Value*)pointer;
}

FMHA_DEVICE unsigned thread_index() { return __builtin_amdgcn_workitem_id_x(); }
FMHA_DEVICE int block_index() { return static_cast<int>(__builtin_amdgcn_workgroup_id_x()); }

FMHA_DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

FMHA_DEVICE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

FMHA_DEVICE float shuffle_xor(float value, int lanes) {
  const int source = static_cast<int>(thread_index() % kLanes) ^ lanes;
  return __builtin_bit_cast(
      float, __builtin_amdgcn_ds_bpermute(4 * source, __builtin_bit_cast(int, value)));
}

FMHA_DEVICE bool all_lanes(bool condition) {
  constexpr int kEqual = 32;  // LLVM's ICMP_EQ
  return __builtin_amdgcn_uicmp(condition, 0, kEqual) == 0;
}

FMHA_DEVICE int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

FMHA_DEVICE void let_next_kernel_start() {}
FMHA_DEVICE void wait_for_earlier_kernel() {}

FMHA_DEVICE int afresh(int value) { return value; }

FMHA_DEVICE float fast_exp2(float x) { return __builtin_exp2f(x); }
FMHA_DEVICE float fast_log2(float x) { return __builtin_log2f(x); }
FMHA_DEVICE float fast_inverse(float x) { return __builtin_amdgcn_rcpf(x); }
FMHA_DEVICE float fast_max(float a, float b) { return __builtin_fmaxf(a, b); }
FMHA_DEVICE float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
FMHA_DEVICE uint32_t low_bits(int count) { return count < 32 ? (1U << count) - 1 : ~0U; }

template <class Value, int Count>
using Registers = Value __attribute__((ext_vector_type(Count)));

using HalfPair = Registers<_Float16, 2>;

template <Element Type>
FMHA_DEVICE uint32_t pack(float low, float high) {
#ifdef __gfx950__
  if constexpr (Type == Element::kBf16) {
    return __builtin_bit_cast(
        uint32_t, __builtin_convertvector((Registers<float, 2>{low, high}), Registers<__bf16, 2>));
  }
#endif
  if constexpr (Type == Element::kBf16) return round_to_bf16(low) | round_to_bf16(high) << 16;
  return __builtin_bit_cast(uint32_t,
                            HalfPair{static_cast<_Float16>(low), static_cast<_Float16>(high)});
}

template <Element Type>
FMHA_DEVICE Vector<float, 2> unpack(uint32_t pair) {
  if constexpr (Type == Element::kBf16) return unpack_bf16(pair);
  const auto halves = __builtin_bit_cast(HalfPair, pair);
  return {{static_cast<float>(halves.x), static_cast<float>(halves.y)}};
}

// Addresses count from the start of the block's dynamic LDS.
FMHA_DEVICE uint32_t shared_base() { return 0; }

template <class Value>
FMHA_DEVICE Value& shared_at(uint32_t address) {
  extern __attribute__((shared)) Piece dynamic_shared[];
  return *reinterpret_cast<Value*>(reinterpret_cast<unsigned char*>(dynamic_shared) + address);
}

// For loads with no branch, past which the compiler could not count those in flight.
FMHA_DEVICE auto source_or_zeros(const void* source, bool valid) {
  static constexpr Piece kZeros = {};
  return valid ? in_global(source) : in_global<const void>(&kZeros);
}

// Gives zeros and does not read `source`, unless it is `valid`.
template <class Value>
FMHA_DEVICE Value read_global(const void* source, bool valid) {
  // A struct would be copied by way of scratch memory.
  using Words = __attribute__((address_space(1))) const Registers<uint32_t, sizeof(Value) / 4>;
  const auto words = *static_cast<Words*>(source_or_zeros(source, valid));
  return __builtin_bit_cast(Value, words);
}

// The compiler's scheduler moves nothing across this.
FMHA_DEVICE void keep_order() {
#if __has_builtin(__builtin_amdgcn_sched_barrier)
  __builtin_amdgcn_sched_barrier(0);
#endif
}

inline constexpr int kAddWidth = 1;
FMHA_DEVICE void add_to_global(float* target, const float* values) {
  __hip_atomic_fetch_add(in_global(target), *values, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

FMHA_DEVICE int take_ticket(int* counter) {
  return __hip_atomic_fetch_add(counter, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

FMHA_DEVICE void count_up(int* counter) {
  __hip_atomic_fetch_add(counter, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
}

FMHA_DEVICE void await(const int* counter, int least, int /*most*/) {
  while (__hip_atomic_load(counter, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT) < least) {
    __builtin_amdgcn_s_sleep(1);
  }
}

FMHA_DEVICE void lower_to(uint64_t* word, uint64_t value) {
  __hip_atomic_fetch_min(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

FMHA_DEVICE void raise_to(uint64_t* word, uint64_t value) {
  __hip_atomic_fetch_max(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

FMHA_DEVICE void keep_bits(uint64_t* word, uint64_t bits) {
  __hip_atomic_fetch_and(word, bits, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

template <bool Ordered>
FMHA_DEVICE uint64_t add_to_word(uint64_t* word, uint64_t value) {
  return __hip_atomic_fetch_add(word, value, Ordered ? __ATOMIC_ACQ_REL : __ATOMIC_RELAXED,
                                __HIP_MEMORY_SCOPE_AGENT);
}

#ifdef __gfx90a__
inline constexpr bool kFlushesSubnormals = true;
#else
inline constexpr bool kFlushesSubnormals = false;
#endif

FMHA_DEVICE uint32_t scale_fp16(uint32_t pair, float factor) {
  return __builtin_bit_cast(uint32_t,
                            __builtin_bit_cast(HalfPair, pair) * static_cast<_Float16>(factor));
}

// Calls instruction(a, b, sums) on vectors, and puts its result in d.
template <int Size, class Value, int Count, class Word, class Instruction>
FMHA_DEVICE void accumulate(float* d, const Word* a, const Word* b, Instruction instruction) {
  Registers<Value, Count> left;
  Registers<Value, Count> right;
  Registers<float, Size * Size / kLanes> sums;
  __builtin_memcpy(&left, a, sizeof left);
  __builtin_memcpy(&right, b, sizeof right);
  FMHA_UNROLL
  for (int i = 0; i < Size * Size / kLanes; ++i) sums[i] = d[i];
  sums = instruction(left, right, sums);
  FMHA_UNROLL
  for (int i = 0; i < Size * Size / kLanes; ++i) d[i] = sums[i];
}

#define FMHA_MFMA(Value, Count, name)                                     \
  accumulate<Size, Value, Count>(d, a, b, [](auto x, auto y, auto sums) { \
    return __builtin_amdgcn_mfma_f32_##name(x, y, sums, 0, 0, 0);         \
  })

// d += a b, for a d of Size by Size. A lane has `Words` of each factor.
template <Element Type, int Size, int Words>
FMHA_DEVICE void mfma(float* d, const uint32_t* a, const uint32_t* b) {
  constexpr bool kFp16 = Type == Element::kFp16;
  if constexpr (Words == 2) {
    if constexpr (Size == 16 && kFp16) FMHA_MFMA(_Float16, 4, 16x16x16f16);
    if constexpr (Size == 32 && kFp16) FMHA_MFMA(_Float16, 4, 32x32x8f16);
    if constexpr (Size == 16 && !kFp16) FMHA_MFMA(short, 4, 16x16x16bf16_1k);
    if constexpr (Size == 32 && !kFp16) FMHA_MFMA(short, 4, 32x32x8bf16_1k);
  } else {
#ifdef __gfx950__
    if constexpr (Size == 16 && kFp16) FMHA_MFMA(_Float16, 8, 16x16x32_f16);
    if constexpr (Size == 32 && kFp16) FMHA_MFMA(_Float16, 8, 32x32x16_f16);
    if constexpr (Size == 16 && !kFp16) FMHA_MFMA(__bf16, 8, 16x16x32_bf16);
    if constexpr (Size == 32 && !kFp16) FMHA_MFMA(__bf16, 8, 32x32x16_bf16);
#elif defined(__HIP_DEVICE_COMPILE__)
    static_assert(Words == 2, "only gfx950 has the wider MFMA");
#endif
  }
}

// The same for four fp32 values of each, in four instructions that each take as long.
template <int Size>
FMHA_DEVICE void mfma_fp32(float* d, const float* a, const float* b) {
  accumulate<Size, float, 4>(d, a, b, [](auto x, auto y, auto sums) {
    FMHA_UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (Size == 16) {
        sums = __builtin_amdgcn_mfma_f32_16x16x4f32(x[i], y[i], sums, 0, 0, 0);
      } else {
        sums = __builtin_amdgcn_mfma_f32_32x32x2f32(x[i], y[i], sums, 0, 0, 0);
      }
    }
    return sums;
  });
}

#undef FMHA_MFMA

// The rest is gfx950's alone.

// Each 16 lanes point to a block of 4 rows by 16 columns, lane l to row l / 4 from column 4 (l % 4)
// on. Lane l gets column l.
__attribute__((device)) Vector<uint32_t, 2> read_transposed(uint32_t address);

// Starts copying each lane's 16 bytes, or zeros, to `first` + 16 lane. `first` is uniform.
__attribute__((device)) void load_to_lds(uint32_t first, const void* source, bool valid);

__attribute__((device)) void wait_for_copies();

#ifdef __gfx950__

template <class Value>
FMHA_DEVICE auto in_lds(uint32_t address) {
  return (__attribute__((address_space(3))) Value*)&shared_at<Value>(address);
}

FMHA_DEVICE Vector<uint32_t, 2> read_transposed(uint32_t address) {
  const auto four = __builtin_amdgcn_ds_read_tr16_b64_v4i16(in_lds<Registers<short, 4>>(address));
  const auto words = __builtin_bit_cast(Registers<uint32_t, 2>, four);
  return {{words[0], words[1]}};
}

// After its builtin, clang would wait for the load at the next read of any LDS. M0 needs one wait
// state before its use.
FMHA_DEVICE void load_to_lds(uint32_t first, const void* source, bool valid) {
  asm volatile("s_nop 0\n\tglobal_load_lds_dwordx4 %1, off" ::"{m0}"(in_lds<Piece>(first)),
               "v"(source_or_zeros(source, valid))
               : "memory");
}

FMHA_DEVICE void wait_for_copies() {
  constexpr int kNoVectorMemory = 0x0f70;  // vmcnt(0), and the other counters at their largest
  keep_order();
  __builtin_amdgcn_s_waitcnt(kNoVectorMemory);
}

#endif

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
