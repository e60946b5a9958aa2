// The work of a Hopper launch, as its own code makes it, with that and the scheduler's kernel run
// in the emulator.
#pragma once

#include <vector>

#include "hopper/work_plan.hpp"

namespace fmha::kernels::hopper {

const Machine& emulated_gpu();

struct GatedWork : Work {
  Gate waits;
  Gate reuse;
};

struct Launched {
  WorkList list;
  std::vector<GatedWork> work;  // in the order of the tickets
  uint64_t records;
  std::vector<std::byte> workspace;
};

// `least_sum_bytes` is WorkPlan's.
Launched launch_of(const Tilings& tilings, const fmha_problem& problem, Buffers buffers,
                   int workers, int64_t least_sum_bytes = WorkPlan::kLeastSumBytes);

}  // namespace fmha::kernels::hopper
