// The host, with each lane a fiber of the emulator.
#pragma once

#include "emulator/block.hpp"
#include "emulator/instructions.hpp"
#include "emulator/nvidia/instructions.hpp"

#define FMHA_KERNEL(name, Params, threads, blocks, body) \
  void name(const void* params) { body(*static_cast<const Params*>(params)); }

namespace fmha::kernels {
inline namespace FMHA_TARGET {

inline constexpr int kLanes = FMHA_EMULATED_LANES;

using emulator::all_lanes;
using emulator::await;
using emulator::block_index;
using emulator::copy_async;
using emulator::count_up;
using emulator::shuffle_xor;
using emulator::sync_block;
using emulator::sync_warp;
using emulator::take_ticket;
using emulator::thread_index;
using emulator::uniform;
using emulator::wait_for_copies;

inline void replace(uint64_t* word, uint64_t expected, uint64_t value) {
  __sync_val_compare_and_swap(word, expected, value);
}

template <class Choose>
void update(uint64_t* word, Choose choose) {
  for (uint64_t old = __atomic_load_n(word, __ATOMIC_RELAXED); !__atomic_compare_exchange_n(
           word, &old, choose(old), false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);) {
  }
}

inline void lower_to(uint64_t* word, uint64_t value) {
  update(word, [&](uint64_t old) { return smaller(old, value); });
}

inline void keep_bits(uint64_t* word, uint64_t bits) { __sync_fetch_and_and(word, bits); }

inline void raise_to(uint64_t* word, uint64_t value) {
  update(word, [&](uint64_t old) { return larger(old, value); });
}

template <bool Ordered>
uint64_t add_to_word(uint64_t* word, uint64_t value) {
  return __atomic_fetch_add(word, value, Ordered ? __ATOMIC_ACQ_REL : __ATOMIC_RELAXED);
}

inline void let_next_kernel_start() {}
inline void wait_for_earlier_kernel() {}
inline int afresh(int value) { return value; }
inline float fast_exp2(float x) { return __builtin_exp2f(x); }
inline float fast_log2(float x) { return __builtin_log2f(x); }
inline float fast_inverse(float x) { return 1 / x; }
inline float fast_max(float a, float b) { return __builtin_fmaxf(a, b); }
inline float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline uint32_t low_bits(int count) { return count < 32 ? (1U << count) - 1 : ~0U; }

template <Element Type>
uint32_t pack(float low, float high) {
  return emulator::narrow(Type, low) | emulator::narrow(Type, high) << 16;
}

template <Element Type>
Vector<float, 2> unpack(uint32_t pair) {
  return {{emulator::widen(Type, pair & 0xffff), emulator::widen(Type, pair >> 16)}};
}

inline uint32_t shared_base() { return 0; }

template <class Value>
Value& shared_at(uint32_t address) {
  return *static_cast<Value*>(emulator::shared_memory(address, sizeof(Value)));
}

template <class Value>
Value read_global(const void* source, bool valid) {
  if (!valid) return {};
  if (reinterpret_cast<uintptr_t>(source) % sizeof(Value) != 0)
    emulator::fault("a load is misaligned");
  return *static_cast<const Value*>(source);
}

inline void keep_order() {}

// Both of the widths that the GPUs have are in use.
inline constexpr int kAddWidth = kLanes == 32 ? 4 : 1;
inline void add_to_global(float* target, const float* values) {
  for (int i = 0; i < kAddWidth; ++i) emulator::atomic_add(target + i, values[i]);
}

template <bool Transposed>
void ldmatrix(uint32_t* pairs, uint32_t address) {
  emulator::ldmatrix(Transposed, pairs, address);
}

template <Element Type>
void mma(float* d, const uint32_t* a, const uint32_t* b) {
#ifdef FMHA_EMULATED_SM90
  emulator::truncating_mma(Type, d, a, b);
#else
  emulator::mma(Type, d, a, b);
#endif
}

inline constexpr bool kFlushesSubnormals = kLanes == 64;

template <Element Type, int Size, int Words>
void mfma(float* d, const uint32_t* a, const uint32_t* b) {
  emulator::mfma(Type, Size, Words, d, a, b);
}

template <int Size>
void mfma_fp32(float* d, const float* a, const float* b) {
  emulator::mfma_fp32(Size, d, a, b);
}

using emulator::load_to_lds;
using emulator::read_transposed;
using emulator::scale_fp16;

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
