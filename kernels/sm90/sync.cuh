// Barriers and the other ways in which Hopper's warps wait for each other.
#pragma once

#include "target/target.cuh"

namespace fmha::kernels::sm90 {

inline constexpr int kGroupThreads = 128;  // a warpgroup

FMHA_DEVICE uint32_t shared_address(const void* pointer) {
#ifdef __CUDACC_RTC__
  // NVRTC's pointers to shared memory have 64 bits. This keeps sums of offsets in 32, as nvcc does.
  const char* const base = &shared_at<char>(shared_base());
  return shared_base() + static_cast<uint32_t>(static_cast<const char*>(pointer) - base);
#else
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
#endif
}

// The block's dynamic shared memory, aligned as swizzled tiles need.
template <class Storage>
FMHA_DEVICE Storage& shared_storage() {
  return shared_at<Storage>(shared_base());
}

// True in one lane of a converged warp, the same one each time.
FMHA_DEVICE bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

// An mbarrier, by its address in shared memory.
struct Barrier {
  uint32_t address;

  FMHA_DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  FMHA_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // One arrival for the calling warp. A branch on the lane would make ptxas take the caller's whole
  // loop for divergent, and keep its wgmma descriptors out of uniform registers.
  FMHA_DEVICE void arrive_for_warp() const {
    asm volatile(
        "{ .reg .pred p; elect.sync _|p, 0xffffffff;"
        "@p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address)
        : "memory");
  }

  FMHA_DEVICE void arrive_for_warp_if(bool condition) const {
    asm volatile(
        "{ .reg .pred p; elect.sync _|p, 0xffffffff; setp.ne.and.b32 p, %1, 0, p;"
        "@p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address),
        "r"(int{condition})
        : "memory");
  }

  // One arrival for the calling warp, once all its lanes' cp.async copies have landed.
  FMHA_DEVICE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
    __syncwarp();
    arrive_for_warp();
  }

  // Arrives, and makes the phase also wait for copies of this many bytes.
  FMHA_DEVICE void expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  FMHA_DEVICE void wait(uint32_t parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// Orders this thread's accesses to shared memory before TMA's and tensor cores'.
FMHA_DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A place in a ring of buffers. Where the slots are a small power of two it takes one register.
template <int Slots, bool Counts = Slots == 1 || Slots == 2 || Slots == 4>
struct Cursor {
  uint32_t count = 0;

  FMHA_DEVICE uint32_t slot() const { return count % Slots; }
  FMHA_DEVICE uint32_t parity() const { return count / Slots % 2; }

  // Gives the current place and moves on.
  FMHA_DEVICE Cursor next() { return {count++}; }
};

template <int Slots>
struct Cursor<Slots, false> {
  uint32_t index = 0;
  uint32_t lap = 0;

  FMHA_DEVICE uint32_t slot() const { return index; }
  FMHA_DEVICE uint32_t parity() const { return lap; }

  FMHA_DEVICE Cursor next() {
    const Cursor current = *this;
    if (++index == Slots) {
      index = 0;
      lap ^= 1;
    }
    return current;
  }
};

// The barriers of a ring of buffers that one side fills and another drains. Lives in shared memory.
template <int Slots>
class Ring {
 public:
  FMHA_DEVICE void init(int fillers, int drainers) {
#pragma unroll
    for (uint32_t slot = 0; slot < Slots; ++slot) {
      full({slot}).init(fillers);
      empty({slot}).init(drainers);
    }
  }

  FMHA_DEVICE Barrier full(Cursor<Slots> at) const {
    return {shared_address(full_) + 8 * at.slot()};
  }
  FMHA_DEVICE Barrier empty(Cursor<Slots> at) const {
    return {shared_address(empty_) + 8 * at.slot()};
  }

  FMHA_DEVICE Cursor<Slots> wait_empty(Cursor<Slots>& cursor) const {
    empty(cursor).wait(cursor.parity() ^ 1);  // passes at once on the first lap
    return cursor.next();
  }

  FMHA_DEVICE void wait_at(Cursor<Slots> at) const { full(at).wait(at.parity()); }

  FMHA_DEVICE Cursor<Slots> wait_full(Cursor<Slots>& cursor) const {
    wait_at(cursor);
    return cursor.next();
  }

  // Called by each draining warp. Where ordinary loads have read the slot, racecheck sees them
  // ordered only if every lane arrives by itself.
  FMHA_DEVICE void release(Cursor<Slots> at) const { empty(at).arrive_for_warp(); }

  // For a warp that has read the slot with ordinary loads. An arrival can overtake those, and so
  // can the copy that refills the slot.
  FMHA_DEVICE void release_after_loads(Cursor<Slots> at) const {
    fence_async_proxy();
    __syncwarp();
    release(at);
  }

 private:
  uint64_t full_[Slots];
  uint64_t empty_[Slots];
};

// Orders ordinary accesses to global memory against TMA's.
FMHA_DEVICE void fence_global_async_proxy() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

// Makes two warpgroups issue their products in turns, so that one's run under the other's
// arithmetic. Left alone they can fall into step, and then the tensor cores idle while both
// compute. Both must take as many turns.
class Turns {
 public:
  FMHA_DEVICE Turns(int group, bool enabled = true) : group_(group), enabled_(enabled) {}

  // Once before the first turn, and once after the last.
  FMHA_DEVICE void begin() const {
    if (group_ == 1) pass();
  }
  FMHA_DEVICE void end() const {
    if (group_ == 0) take();
  }

  FMHA_DEVICE void take() const {
    if (enabled_) asm volatile("bar.sync %0, 256;" ::"r"(1 + group_) : "memory");
  }
  // ptxas moves arithmetic past a barrier, into the turn. It cannot move what `zero` comes from.
  FMHA_DEVICE void take_after(uint32_t zero) const {
    if (enabled_) asm volatile("bar.sync %0, 256;" ::"r"(1 + group_ + zero) : "memory");
  }
  FMHA_DEVICE void pass() const {
    if (enabled_) asm volatile("bar.arrive %0, 256;" ::"r"(2 - group_) : "memory");
  }

 private:
  int group_;
  bool enabled_;
};

// With a barrier of the block after it, makes initialised mbarriers visible to every thread and
// copy.
FMHA_DEVICE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

template <int Registers>
FMHA_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
FMHA_DEVICE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

}  // namespace fmha::kernels::sm90
