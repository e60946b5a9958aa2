// How a block gets its work.
#pragma once

#include "hopper/work.cuh"

namespace fmha::kernels::hopper {

// For a whole warp: adds 1 to a counter that returns to 0 at `total`, and gives its old value.
// Whoever sees the new one also sees what the warp wrote before, and the other way round.
FMHA_DEVICE unsigned count_in(unsigned* counter, int total) {
  unsigned old = 0;
  __syncwarp();
  asm volatile(
      "{ .reg .pred p; setp.eq.u32 p, %3, 0; @p atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2; }"
      : "+r"(old)
      : "l"(counter), "r"(total - 1), "r"(afresh(lane_index()))
      : "memory");
  __syncwarp();
  return __shfl_sync(kWholeWarp, old, 0);
}

// For a whole warp: tells those at the work's gate that its writes are done.
FMHA_DEVICE void signal(const Schedule& schedule, const Gate& gate) {
  __syncwarp();
  asm volatile(
      "{ .reg .pred p; elect.sync _|p, 0xffffffff;"
      "@p red.release.gpu.global.inc.u32 [%0], %1; }" ::"l"(&schedule.gates[gate.index].count),
      "r"(gate.total - 1)
      : "memory");
}

// Lives in shared memory. One warp claims work, waits at its gate and hands it to all the others.
// Work waits only for work earlier in the list, which running blocks have claimed, so a launch
// ends however few of its blocks run at once.
class Queue {
  static constexpr int kSlots = 4;
  static constexpr int kWords = sizeof(Work) / sizeof(int);
  static_assert(kWords <= kLanes);

 public:
  using Place = Cursor<kSlots>;

  // The loader is no `reader`: it has always asked for more before its work's slot is needed.
  FMHA_DEVICE void init(int readers) {
    ring_.init(kLanes, readers * kLanes);
    wanted().init(1);
  }

  // Fetching the list's start runs under the setup of the block.
  static FMHA_DEVICE void warm_up(const Schedule& schedule) {
    prefetch_line(schedule.list + blockIdx.x);
  }

  // One lane calls `prefetch` with each work, as soon as it is known.
  template <class Prefetch>
  FMHA_DEVICE void serve(const Schedule& schedule, Prefetch prefetch) {
    Place cursor;
    int position = schedule.dealt > 0 ? static_cast<int>(blockIdx.x) : claim(schedule);
    for (uint32_t parity = 0;; parity ^= 1) {
      const Work* listed = schedule.list + smaller(position, schedule.count);
      const int lane = smaller(lane_index(), kWords - 1);
      const int word = __ldg(reinterpret_cast<const int*>(listed) + lane);
      prefetch_line(schedule.list +
                    smaller(position + static_cast<int>(gridDim.x), schedule.count));
      const Place at = ring_.wait_empty(cursor);
      if (lane_index() < kWords) reinterpret_cast<int*>(&work_[at.slot()])[lane] = word;
      __syncwarp();
      if (elect_one()) prefetch(work_[at.slot()]);
      const Gate gate = work_[at.slot()].gate;
      GateState& state = schedule.gates[gate.index];
      const int far = gate.opens > 0 ? pass(state, gate.opens) : 0;
      if (far != 0 && lane == 0) work_[at.slot()].far = far;
      ring_.full(at).arrive();
      if (position >= schedule.count) return;
      if (gate.opens > 0 && lane == 0) {
        const unsigned last = gate.total - 1;
        if (far == 0) {
          atomicInc(&state.count, last);  // with no wait for its answer
        } else if (atomicInc(&state.count, last) == last) {
          state.far = 0;
        }
      }
      wanted().wait(parity);
      position = claim(schedule);
    }
  }

  // The loader calls this once for each work, near its end: claiming late keeps the load even.
  FMHA_DEVICE void ask_for_more() const { wanted().arrive(); }

  FMHA_DEVICE const Work& wait(Place at) const {
    ring_.wait_at(at);
    return work_[at.slot()];
  }

  FMHA_DEVICE const Work& operator[](Place at) const { return work_[at.slot()]; }

  // For each reader, a whole warp.
  FMHA_DEVICE void release(Place at) const { ring_.empty(at).arrive(); }

 private:
  FMHA_DEVICE Barrier wanted() const { return {shared_address(&wanted_)}; }

  // Every block claims once past the end, and the last of those claims clears the counter.
  static FMHA_DEVICE int claim(const Schedule& schedule) {
    if (schedule.dealt == schedule.count) return schedule.count;
    unsigned ticket = 0;
    if (lane_index() == 0) {
      ticket = atomicInc(schedule.claimed, schedule.count - schedule.dealt + gridDim.x - 1);
    }
    return schedule.dealt + static_cast<int>(__shfl_sync(kWholeWarp, ticket, 0));
  }

  static FMHA_DEVICE GateState read_at_once(const GateState& state) {
    uint64_t both;
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(both) : "l"(&state) : "memory");
    return {static_cast<unsigned>(both), static_cast<int>(both >> 32)};
  }

  // Gives the state's `far`.
  static FMHA_DEVICE int pass(const GateState& state, int opens) {
    GateState seen;
    do {
      seen = read_at_once(state);
    } while (static_cast<int>(seen.count) < opens);
    fence_global_async_proxy();
    return seen.far;
  }

  Work work_[kSlots];
  Ring<kSlots> ring_;
  uint64_t wanted_;
};

}  // namespace fmha::kernels::hopper
