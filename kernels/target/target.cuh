// The instructions that device code is written in. nvidia.cuh documents them; the others give the
// same names.
#pragma once

#if defined(FMHA_EMULATED_LANES)
#include "target/emulated.cuh"
#elif defined(__HIP__)
#include "target/amd.cuh"
#else
#include "target/nvidia.cuh"
#endif

namespace fmha::kernels {
inline namespace FMHA_TARGET {

FMHA_DEVICE int lane_index() { return static_cast<int>(thread_index() % kLanes); }
FMHA_DEVICE int warp_index() { return uniform(static_cast<int>(thread_index() / kLanes)); }

// The same value, but ptxas cannot take it apart. It is a shuffle, so the whole warp must call it.
FMHA_DEVICE uint32_t in_own_register(uint32_t value) {
#ifdef __CUDACC__
  return __shfl_sync(kWholeWarp, value, lane_index());
#elif defined(FMHA_EMULATED_LANES)
  return emulator::shuffle(value, lane_index());
#else
  return value;
#endif
}

// For a whole warp. ptxas would work out what follows from lane_index() once, before a main loop,
// and then spill that.
FMHA_DEVICE int fresh_lane() { return static_cast<int>(in_own_register(lane_index())); }

#ifndef __HIP__
template <class Part>
FMHA_DEVICE const Part& read_afresh(const Part& part) {
  return part;
}

FMHA_DEVICE unsigned compare_afresh(unsigned value) { return value; }
#endif

// A value of an input, or 0. A branch would make each load wait for the one before.
FMHA_DEVICE uint32_t read_if(bool exists, const uint16_t* entry) {
#ifdef __CUDACC__
  uint32_t value = 0;
  asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.nc.u16 %0, [%1]; }"
      : "+r"(value)
      : "l"(entry), "r"(int{exists}));
  return value;
#else
  return exists ? *entry : 0;
#endif
}

// A store for inner loops. NVRTC would widen each address to 64 bits, and ptxas would then move
// other values to uniform registers, which lengthens backward's loop by up to 4%.
FMHA_DEVICE void write_shared(uint32_t word, uint32_t address) {
#ifdef __CUDACC_RTC__
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
#else
  shared_at<uint32_t>(address) = word;
#endif
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
