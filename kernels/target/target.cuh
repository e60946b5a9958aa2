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

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
