// sm90/ptx.cuh for lanes of the emulator.
#pragma once

#include "emulator/nvidia/instructions.hpp"
#include "sm90/params.hpp"
#include "target/cuda.cuh"

namespace fmha::kernels::sm90 {

inline uint32_t shared_address(const void* pointer) { return emulator::shared_address(pointer); }

inline bool elect_one() {
  sync_warp();
  return lane_index() == 0;
}

struct Barrier {
  uint32_t address;

  void init(int arrivals) const { emulator::mbarrier_init(address, arrivals); }
  void arrive() const { emulator::mbarrier_arrive(address, 1); }
  void arrive_for_warp() const { arrive_for_warp_if(true); }
  void arrive_for_warp_if(bool condition) const {
    if (elect_one() && condition) arrive();
  }
  void arrive_for_lanes() const {
    if (elect_one()) emulator::mbarrier_arrive(address, kLanes);
  }
  void arrive_in(int rank) const { emulator::mbarrier_arrive_in(rank, address); }
  void arrive_for_warp_in(int rank) const {
    if (elect_one()) arrive_in(rank);
  }
  void track_copies() const { emulator::mbarrier_track_copies(address); }
  void expect(int bytes) const { emulator::mbarrier_arrive(address, 1, bytes); }
  void wait(uint32_t parity) const { emulator::mbarrier_wait(address, parity); }
};

template <int Threads, int Id = 0>
void sync_named(uint32_t id = Id) {
  emulator::arrive_at_named_barrier(static_cast<int>(id), Threads, true);
}

template <int Threads>
bool all_at(uint32_t id, bool condition) {
  return emulator::arrive_at_named_barrier(static_cast<int>(id), Threads, true, condition);
}

template <int Threads, int Id = 0>
void arrive_named(uint32_t id = Id) {
  emulator::arrive_at_named_barrier(static_cast<int>(id), Threads, false);
}

using emulator::cluster_rank;
using emulator::fence_async_proxy;
using emulator::sync_cluster;
inline void fence_barrier_init() { emulator::fence_mbarrier_init(); }

template <bool Transposed = false>
void stmatrix(uint32_t address, const uint32_t* pairs) {
  emulator::stmatrix(Transposed, address, pairs);
}

inline void copy_part_async(uint32_t target, const void* source, int bytes) {
  emulator::copy_part_async(target, source, bytes, sizeof(Piece));
}

template <class... Policy>
void load_tensor(uint32_t target, const CUtensorMap& map, BoxCorner at, Barrier barrier,
                 Policy... /*policy*/) {
  emulator::load_tensor(target, &map, at.axes, barrier.address);
}

inline void multicast_tensor(uint32_t target, const CUtensorMap& map, BoxCorner at, Barrier barrier,
                             uint16_t ranks) {
  emulator::multicast_tensor(target, &map, at.axes, barrier.address, ranks);
}

template <class... Policy>
void store_tensor(const CUtensorMap& map, BoxCorner at, uint32_t source, Policy... /*policy*/) {
  emulator::store_tensor(&map, at.axes, source);
}

inline void load_bytes(uint32_t target, const void* source, int bytes, Barrier barrier,
                       uint64_t /*policy*/ = 0) {
  emulator::load_bulk(target, source, bytes, barrier.address);
}

inline void store_bytes(void* target, uint32_t source, int bytes, uint64_t /*policy*/) {
  emulator::reduce_bulk(emulator::Reduction::kNone, target, source, bytes);
}

inline void add_floats(float* target, uint32_t source, int bytes) {
  emulator::reduce_bulk(emulator::Reduction::kAddFp32, target, source, bytes);
}

inline void add_halves(void* target, uint32_t source, int bytes) {
  emulator::reduce_bulk(emulator::Reduction::kAddFp16, target, source, bytes);
}

inline void commit_stores() { emulator::commit_bulk_group(); }
inline void wait_for_stores_to_read() { emulator::wait_for_bulk_groups(true); }
inline void wait_for_stores() { emulator::wait_for_bulk_groups(false); }

// The emulator has no registers to count and no caches, and its global memory has one proxy.
template <int Registers>
void give_up_registers() {}
template <int Registers>
void claim_registers() {}
inline void fence_global_async_proxy() {}
inline void prefetch_map(const TensorMap& /*map*/) {}
inline void prefetch_line(const void* /*address*/) {}
inline void prefetch_tensor(const CUtensorMap& /*map*/, BoxCorner /*at*/) {}
inline void prefetch_bytes(const void* /*source*/, int /*bytes*/) {}
inline uint64_t l2_policy(bool /*evict_first*/) { return 0; }

}  // namespace fmha::kernels::sm90
