// target/cuda.cuh on the host, with the intrinsics that are in use.
#pragma once

#include <vector_types.h>

#include "target/target.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

inline constexpr unsigned kWholeWarp = 0xffffffffU;

using emulator::block_count;
using emulator::block_threads;
using emulator::permute_bytes;

inline void pin_register(float& /*value*/) {}
inline void pin_registers(float& /*first*/, float& /*second*/) {}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA names them
inline void __syncwarp() { sync_warp(); }
inline bool __any_sync(unsigned /*whole_warp*/, bool condition) { return !all_lanes(!condition); }

template <class Value>
Value __shfl_sync(unsigned /*whole_warp*/, Value value, int lane) {
  auto words = __builtin_bit_cast(Vector<uint32_t, sizeof(Value) / 4>, value);
  for (uint32_t& word : words.values) word = emulator::shuffle(word, lane & (kLanes - 1));
  return __builtin_bit_cast(Value, words);
}

template <class Value>
Value __shfl_xor_sync(unsigned whole_warp, Value value, int lanes) {
  return __shfl_sync(whole_warp, value, lane_index() ^ lanes);
}

inline int __popc(int bits) { return __builtin_popcount(bits); }

inline uint32_t __ballot_sync(unsigned whole_warp, bool condition) {
  uint32_t bits = condition ? 1U << lane_index() : 0;
  for (int lanes = 1; lanes < kLanes; lanes *= 2) bits |= __shfl_xor_sync(whole_warp, bits, lanes);
  return bits;
}

template <class Value>
Value __ldg(const Value* source) {
  if (reinterpret_cast<uintptr_t>(source) % alignof(Value) != 0)
    emulator::fault("a load from global memory is misaligned");
  return *source;
}

template <class Value>
Value __ldcg(const Value* source) {
  return __ldg(source);
}

template <class Value>
Value __ldcs(const Value* source) {
  return __ldg(source);
}

template <class Value>
void __stcg(Value* target, Value value) {
  *target = value;
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  return permute_bytes(low, high, selectors & 0x7777);
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}

inline uint32_t __vmaxu2(uint32_t a, uint32_t b) {
  return larger(a >> 16, b >> 16) << 16 | larger(a & 0xffff, b & 0xffff);
}

inline float __fdividef(float top, float bottom) { return top / bottom; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

inline float fabsf(float value) { return __builtin_fabsf(value); }

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
