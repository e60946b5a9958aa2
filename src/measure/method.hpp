// The constants of the timing method in docs/reference/timing.md.
#pragma once

namespace fmha {

enum class Timer { kGpu, kCpu, kGraph };

inline constexpr int kRoundLaunches = 8;
inline constexpr double kRestMs = 30;
inline constexpr double kHoldTimeoutMs = 1000;

}  // namespace fmha
