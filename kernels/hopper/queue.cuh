// How a block gets its work.
#pragma once

#include "hopper/work.cuh"
#include "hopper/work_source.cuh"
#include "schedule/counter.cuh"

namespace fmha::kernels::hopper {

// For a whole warp: adds 1 to an open counter, which the last of `total` closes. True for that one,
// which then sees what the other warps wrote before.
FMHA_DEVICE bool count_in(schedule::Counter& counter, int total) {
  uint64_t old = 0;
  __syncwarp();
  asm volatile(
      "{ .reg .pred p; setp.eq.u32 p, %3, 0; @p atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;"
      "setp.eq.u64 p, %0, %2; @p st.relaxed.gpu.global.u64 [%1], 0; }"
      : "+l"(old)
      : "l"(&counter), "l"(kCounterZero + total - 1), "r"(afresh(lane_index()))
      : "memory");
  __syncwarp();
  return __shfl_sync(kWholeWarp, static_cast<int>(old - kCounterZero), 0) == total - 1;
}

// For a whole warp: tells those at an open counter that its reads and writes are done. Does nothing
// for kNoCounter.
FMHA_DEVICE void signal(const WorkList& list, int counter, int weight) {
  __syncwarp();
  asm volatile(
      "{ .reg .pred p; elect.sync _|p, 0xffffffff; setp.ge.and.s32 p, %2, 0, p;"
      "@p red.release.gpu.global.add.u64 [%0], %1; }" ::"l"(list.counters + counter),
      "l"(uint64_t{static_cast<uint32_t>(weight)}), "r"(counter)
      : "memory");
}

FMHA_DEVICE void signal(const WorkList& list, const Work& work) {
  signal(list, work.gate, work.weight);
}

// Once the work has read all that it needs of its place in a ring.
FMHA_DEVICE void free_place(const WorkList& list, const Work& work) {
  signal(list, work.frees, kTileWeight);
}

FMHA_DEVICE void mark_far(const WorkList& list, const Work& work) {
  asm volatile("red.relaxed.gpu.global.or.b64 [%0], 1;" ::"l"(list.counters + work.gate)
               : "memory");
}

// For a whole warp: the next of `total` tickets.
FMHA_DEVICE int claim(schedule::Counter& counter, int total) {
  return uniform(lane_index() == 0 ? draw_ticket<false>(counter, total) : 0);
}

// Lives in shared memory. One warp draws tickets, makes their work, waits at its gates and hands it
// to all the others. Work waits only for that of earlier tickets, which running blocks have drawn,
// so a launch ends however few of its blocks run at once.
class Queue {
  static constexpr int kSlots = 4;

 public:
  using Place = Cursor<kSlots>;

  // The loader is no `reader`: it has always asked for more before its work's slot is needed.
  FMHA_DEVICE void init(int readers) {
    ring_.init(kLanes, readers * kLanes);
    wanted().init(1);
  }

  // One lane calls `prefetch` with each work, as soon as it is known.
  template <int Warps, Design Kind, class Prefetch>
  FMHA_DEVICE void serve(const WorkList& list, WorkSource<Kind>& source, Prefetch prefetch) {
    // Nothing waits for forward's tiles, so each block has the ticket of its number for a start.
    constexpr bool kDeals = Kind == Design::kForward || Kind == Design::kFp8Forward;
    const int dealt = kDeals ? static_cast<int>(gridDim.x) : 0;
    const int tickets = source.start(list);
    const auto draw = [&](bool first) {
      if (tickets <= dealt) return tickets;
      schedule::Counter& counter = list.counters[list.ticket_counters];
      const int total = tickets - dealt + static_cast<int>(gridDim.x);  // each draws one too many
      if (first && lane_index() == 0) open_counter(counter, total);
      return first && kDeals ? block_index() : dealt + claim(counter, total);
    };

    Place cursor;
#pragma unroll 1
    for (int ticket = kDeals && tickets <= dealt ? block_index() : draw(true); ticket < tickets;
         ticket = draw(false)) {
      source.open(list, ticket);
#pragma unroll 1
      for (int run = 0; run < source.kRuns; ++run) {
#pragma unroll 1
        for (int position = source.runs[run].next; position < source.runs[run].end; ++position) {
          Place next = cursor;
          const Place at = ring_.wait_empty(next);
          if (!source.describe(list, run, position, work_[at.slot()])) continue;
          __syncwarp();
          if (elect_one()) prefetch(work_[at.slot()]);
          hand_over<Warps>(list, source, at);
          wanted().wait(at.count & 1);
          cursor = next;
        }
      }
      __syncwarp();
    }
    const Place at = ring_.wait_empty(cursor);
    Work& end = work_[at.slot()];
    end.job = Job::kEnd;
    end.band = {};
    end.start = end.block = end.steps = 0;
    ring_.full(at).arrive();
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

  template <int Warps, Design Kind>
  FMHA_DEVICE void hand_over(const WorkList& list, const WorkSource<Kind>& source, Place at) {
    constexpr bool kHasRings = Kind == Design::kOnePass || Kind == Design::kTwoPass;
    Work& work = work_[at.slot()];
    const bool reuses = kHasRings && source.reuse.opens > 0;
    const bool waits = Kind != Design::kForward && source.gate.opens > 0;
    if (reuses) wait_at(list, source.reuse);
    const int far = waits ? wait_at(list, source.gate) : 0;
    if (far != 0) work.far = 1;
    open_counters<Warps>(list, source, work);
    __syncwarp();
    ring_.full(at).arrive();
    // The slot stays as it is until this warp fills it again.
    if (lane_index() != 0) return;
    if (reuses) pass(list, source.reuse, kTileWeight, 0);
    const bool signals_later = Kind == Design::kOnePass && work.job == Job::kKeys;
    if (waits && !signals_later) pass(list, source.gate, work.weight, far);
  }

  // Gives the gate's lowest bit.
  static FMHA_DEVICE int wait_at(const WorkList& list, const Gate& gate) {
    uint32_t count;
    do {
      uint64_t word;
      asm volatile("ld.acquire.gpu.global.u64 %0, [%1];"
                   : "=l"(word)
                   : "l"(list.counters + gate.index)
                   : "memory");
      count = count_of(word, gate.total + 1);
    } while (static_cast<int>(count) < gate.opens);
    fence_global_async_proxy();
    return static_cast<int>(count & 1);
  }

  // The last to pass closes it. Nobody waits for an answer.
  static FMHA_DEVICE void pass(const WorkList& list, const Gate& gate, int weight, int far) {
    uint64_t* word = &list.counters[gate.index].word;
    add_to_word<false>(word, weight);
    replace(word, kCounterZero + gate.total + far, 0);
  }

  // A lane for each counter that the block's other warps may add to, and that nobody has waited at.
  template <int Warps, Design Kind>
  static FMHA_DEVICE void open_counters(const WorkList& list, const WorkSource<Kind>& source,
                                        const Work& work) {
    const int lane = afresh(lane_index());
    int index = kNoCounter;
    int most = work.parts;
    if (lane < Warps && work.parts > 1) index = list.arrival_counters + work.partial * Warps + lane;
    if constexpr (Kind == Design::kOnePass || Kind == Design::kTwoPass) {
      if (lane == Warps) {
        index = work.frees;
        most = source.reuse.total + 1;
      } else if (lane == Warps + 1 && source.gate.opens == 0) {
        index = work.gate;
        most = source.gate.total + 1;
      } else if (lane >= kLanes - Peaks::kCount && work.job == Job::kPreprocess &&
                 list.peak_counters != kNoCounter) {
        index = list.peak_counters + work.gate * Peaks::kCounters + lane - (kLanes - Peaks::kCount);
        most = Peaks::kLargestCode;
      }
    }
    if (index != kNoCounter) open_counter(list.counters[index], most);
  }

  Work work_[kSlots];
  Ring<kSlots> ring_;
  uint64_t wanted_;
};

}  // namespace fmha::kernels::hopper
