// Barriers and the other ways in which Hopper's warps, blocks and launches wait for each other.
#pragma once

#include "target/target.cuh"

namespace fmha::kernels::hopper {

inline constexpr int kGroupThreads = 128;  // a warpgroup
inline constexpr int kGroupWarps = 4;

FMHA_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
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

// A place in a ring of buffers.
template <int Slots>
struct Cursor {
  uint32_t slot = 0;
  uint32_t parity = 0;

  // Gives the current place and moves on.
  FMHA_DEVICE Cursor next() {
    const Cursor current = *this;
    if (++slot == Slots) {
      slot = 0;
      parity ^= 1;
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

  FMHA_DEVICE Barrier full(Cursor<Slots> at) const { return {shared_address(full_) + 8 * at.slot}; }
  FMHA_DEVICE Barrier empty(Cursor<Slots> at) const {
    return {shared_address(empty_) + 8 * at.slot};
  }

  FMHA_DEVICE Cursor<Slots> wait_empty(Cursor<Slots>& cursor) const {
    empty(cursor).wait(cursor.parity ^ 1);  // passes at once on the first lap
    return cursor.next();
  }

  FMHA_DEVICE Cursor<Slots> wait_full(Cursor<Slots>& cursor) const {
    full(cursor).wait(cursor.parity);
    return cursor.next();
  }

  // Called by each draining warp.
  FMHA_DEVICE void release(Cursor<Slots> at) const { empty(at).arrive_for_warp(); }

 private:
  uint64_t full_[Slots];
  uint64_t empty_[Slots];
};

// Orders this thread's writes to shared memory before the copy engine's and tensor cores' reads.
FMHA_DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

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

// Dependent launch: the next kernel may start its blocks, and waits for this one's results itself.
FMHA_DEVICE void allow_next_launch() { asm volatile("griddepcontrol.launch_dependents;"); }
FMHA_DEVICE void wait_for_previous_launch() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

}  // namespace fmha::kernels::hopper
