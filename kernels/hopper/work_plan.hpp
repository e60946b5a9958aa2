// From a kernel's tiles to its WorkList. None of this needs CUDA.
#pragma once

#include <cmath>

#include "hopper/work.hpp"
#include "runtime/instance.hpp"
#include "schedule/scheduler.hpp"

namespace fmha::kernels::hopper {

inline constexpr float kCyclesPerUs = 1600;  // under load

// Past this many tiles of 64 rows, a gate's count could pass 31 bits.
inline constexpr int64_t kMostTiles = 1 << 22;

// The tilings of a kernel for one problem, with their costs in cycles of an SM.
struct Tilings {
  Design design;
  schedule::Tiling main;
  schedule::Tiling side = {};
  int record_rows = 0;     // backward only
  int sum_bytes = 0;       // of dQ's sums, for kEndRecords records; one pass only
  bool has_peaks = false;  // see half_sums.cuh
  double cycles = 0;       // an estimate of the launch
};

Tilings tilings_of(Design design, const Instance& instance, const fmha_problem& problem,
                   const schedule::Bounds& bounds, const Gpu& gpu);

// To move so many rows of a 16-bit tensor, such as Q or K.
inline double memory_cycles(const fmha_problem& problem, int64_t rows, const Gpu& gpu) {
  return static_cast<double>(rows * (problem.d + problem.d_v)) / gpu.bytes_per_sm / gpu.sm_count *
         kCyclesPerUs;
}

// The time of two things that run under each other, though not perfectly.
inline double overlapped(double first, double second) {
  return std::sqrt(std::hypot(first * first, second * second));
}

inline bool is_deterministic(const Instance& instance) {
  return (instance.features & FMHA_FEATURE_DETERMINISTIC) != 0;
}

bool uses_patches(Design design, const Instance& instance, const fmha_problem& problem);

double waste_of(Design design, const Instance& instance, const fmha_problem& problem);

class WorkPlan {
 public:
  // A smaller ring of dQ's sums would save memory that nobody misses.
  static constexpr int64_t kLeastSumBytes = 160 << 20;

  // A block has `warps` that multiply, and leaves `partial_bytes` for a split.
  WorkPlan(const Tilings& tilings, const fmha_problem& problem, const Gpu& gpu, int warps,
           int partial_bytes, Workspace& workspace, int64_t least_sum_bytes = kLeastSumBytes);

  // The most that any lengths need: positions of kSide, records, and the ring of sums.
  int side_positions() const { return side_positions_; }
  uint64_t records() const { return records_; }
  uint64_t sum_bytes() const { return sum_bytes_; }

  void build_mask(const Buffers& buffers, void* stream) const {
    scheduler_.build_mask(buffers, stream);
  }

  // Enqueues what must come before the launch, and gives the launch's list.
  WorkList list(const Buffers& buffers, void* stream) const;
  void launch(const Buffers& buffers, const Kernel& kernel, const void* params, void* stream) const;

 private:
  schedule::Scheduler scheduler_;
  WorkList list_{};
  int blocks_ = 0;
  int side_positions_ = 0;
  uint64_t records_ = 0;
  uint64_t sum_bytes_ = 0;
  Region<std::byte> partials_;
  Region<schedule::Counter> counters_;
};

}  // namespace fmha::kernels::hopper
