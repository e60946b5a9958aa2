// One wrapper for each instruction from sm_90 on.
#pragma once

#include "sm90/params.hpp"
#include "target/cuda.cuh"

// On sm_120 the cluster's form calls into the driver. Toolkits before that card lack the other.
#if __CUDA_ARCH__ >= 1200
#define FMHA_OWN_SHARED "shared::cta"
#else
#define FMHA_OWN_SHARED "shared::cluster"
#endif

namespace fmha::kernels::sm90 {

FMHA_DEVICE uint32_t shared_address(const void* pointer) {
#ifdef __CUDACC_RTC__
  // NVRTC's pointers to shared memory have 64 bits. This keeps sums of offsets in 32, as nvcc does.
  const char* const base = &shared_at<char>(shared_base());
  return shared_base() + static_cast<uint32_t>(static_cast<const char*>(pointer) - base);
#else
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
#endif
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

  // As many arrivals as the calling warp has lanes.
  FMHA_DEVICE void arrive_for_lanes() const {
    asm volatile(
        "{ .reg .pred p; elect.sync _|p, 0xffffffff;"
        "@p mbarrier.arrive.shared::cta.b64 _, [%0], 32; }" ::"r"(address)
        : "memory");
  }

  // At the same address in another block of the cluster.
  FMHA_DEVICE void arrive_in(int rank) const {
    asm volatile(
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [remote]; }" ::"r"(address),
        "r"(rank)
        : "memory");
  }

  // The same for a warp that has only read, and so needs no release across the cluster.
  FMHA_DEVICE void arrive_for_warp_in(int rank) const {
    asm volatile(
        "{ .reg .pred p; .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        "elect.sync _|p, 0xffffffff; @p mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(
            address),
        "r"(rank)
        : "memory");
  }

  // Makes the phase also wait for the calling thread's cp.async copies.
  FMHA_DEVICE void track_copies() const {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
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

// A named barrier, which whole warps reach.
template <int Threads>
FMHA_DEVICE void sync_named(uint32_t id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(Threads) : "memory");
}

template <int Threads>
FMHA_DEVICE void arrive_named(uint32_t id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(Threads) : "memory");
}

// Like sync_named, and says whether the condition holds in all of them.
template <int Threads>
FMHA_DEVICE bool all_at(uint32_t id, bool condition) {
  uint32_t all;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %3, 0; bar.red.and.pred p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
      : "=r"(all)
      : "r"(id), "n"(Threads), "r"(uint32_t{condition})
      : "memory");
  return all != 0;
}

// ptxas makes other code of a constant that is in a register.
template <int Threads, int Id>
FMHA_DEVICE void sync_named() {
  asm volatile("bar.sync %0, %1;" ::"n"(Id), "n"(Threads) : "memory");
}

template <int Threads, int Id>
FMHA_DEVICE void arrive_named() {
  asm volatile("bar.arrive %0, %1;" ::"n"(Id), "n"(Threads) : "memory");
}

FMHA_DEVICE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// For every thread of the cluster.
FMHA_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Orders this thread's accesses to shared memory before TMA's and tensor cores'.
FMHA_DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Orders ordinary accesses to global memory against TMA's.
FMHA_DEVICE void fence_global_async_proxy() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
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

template <bool Transposed = false>
FMHA_DEVICE void stmatrix(uint32_t address, const uint32_t* pairs) {
  if constexpr (Transposed) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
        "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
        : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  }
}

// As copy_async, but it reads only the first `bytes`, and zeros follow.
FMHA_DEVICE void copy_part_async(uint32_t target, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(bytes)
               : "memory");
}

FMHA_DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map.descriptor) : "memory");
}

FMHA_DEVICE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// With `evict_first`, nearly all that is copied leaves L2 before anything else. A choice between
// two whole policies would keep both in registers.
FMHA_DEVICE uint64_t l2_policy(bool evict_first) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_normal.L2::evict_first.b64 %0, %1;"
      : "=l"(policy)
      : "f"(evict_first ? 0x1p-8F : 1));
  return policy;
}

#define FMHA_CORNER(at) \
  "r"((at).axes[0]), "r"((at).axes[1]), "r"((at).axes[2]), "r"((at).axes[3]), "r"((at).axes[4])

// Under one l2_policy or none.
template <class... Policy>
FMHA_DEVICE void load_tensor(uint32_t target, const CUtensorMap& map, BoxCorner at, Barrier barrier,
                             Policy... policy) {
#define FMHA_LOAD(HINT, OPERAND, ...)                                               \
  asm volatile("cp.async.bulk.tensor.5d." FMHA_OWN_SHARED                           \
               ".global.mbarrier::complete_tx::bytes" HINT                          \
               " [%0], [%1, {%2, %3, %4, %5, %6}], [%7]" OPERAND ";" ::"r"(target), \
               "l"(&map), FMHA_CORNER(at), __VA_ARGS__                              \
               : "memory")
  if constexpr (sizeof...(Policy) == 0) {
    FMHA_LOAD("", "", "r"(barrier.address));
  } else {
    FMHA_LOAD(".L2::cache_hint", ", %8", "r"(barrier.address), "l"((policy, ...)));
  }
#undef FMHA_LOAD
}

// To each block of the cluster that has a bit in `ranks`, at the same addresses.
FMHA_DEVICE void multicast_tensor(uint32_t target, const CUtensorMap& map, BoxCorner at,
                                  Barrier barrier, uint16_t ranks) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(target),
      "l"(&map), FMHA_CORNER(at), "r"(barrier.address), "h"(ranks)
      : "memory");
}

FMHA_DEVICE void prefetch_tensor(const CUtensorMap& map, BoxCorner at) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map),
               FMHA_CORNER(at)
               : "memory");
}

template <class... Policy>
FMHA_DEVICE void store_tensor(const CUtensorMap& map, BoxCorner at, uint32_t source,
                              Policy... policy) {
#define FMHA_STORE(HINT, OPERAND, ...)                                      \
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group" HINT \
               " [%0, {%1, %2, %3, %4, %5}], [%6]" OPERAND ";" ::"l"(&map), \
               FMHA_CORNER(at), __VA_ARGS__                                 \
               : "memory")
  if constexpr (sizeof...(Policy) == 0) {
    FMHA_STORE("", "", "r"(source));
  } else {
    FMHA_STORE(".L2::cache_hint", ", %7", "r"(source), "l"((policy, ...)));
  }
#undef FMHA_STORE
}

#undef FMHA_CORNER

FMHA_DEVICE void load_bytes(uint32_t target, const void* source, int bytes, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(target),
      "l"(source), "r"(bytes), "r"(barrier.address)
      : "memory");
}

FMHA_DEVICE void load_bytes(uint32_t target, const void* source, int bytes, Barrier barrier,
                            uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier.address), "l"(policy)
      : "memory");
}

FMHA_DEVICE void store_bytes(void* target, uint32_t source, int bytes, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%0], [%1], %2, %3;" ::"l"(
          target),
      "r"(source), "r"(bytes), "l"(policy)
      : "memory");
}

FMHA_DEVICE void prefetch_bytes(const void* source, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes) : "memory");
}

FMHA_DEVICE void add_floats(float* target, uint32_t source, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(target),
      "r"(source), "r"(bytes)
      : "memory");
}

FMHA_DEVICE void add_halves(void* target, uint32_t source, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.noftz.f16 [%0], [%1], %2;" ::"l"(
          target),
      "r"(source), "r"(bytes)
      : "memory");
}

FMHA_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until this thread's committed stores have read their shared memory.
FMHA_DEVICE void wait_for_stores_to_read() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Waits until they have also reached global memory.
FMHA_DEVICE void wait_for_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

}  // namespace fmha::kernels::sm90
