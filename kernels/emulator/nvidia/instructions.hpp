// Instructions from sm_90 on, for lanes of the emulator. They are written from the PTX ISA, and
// share no code with the kernels.
#pragma once

#include <cstdint>

#include "base/element.hpp"

namespace fmha::kernels::emulator {

// registers.cpp
uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors);
void stmatrix(bool transposed, uint32_t address, const uint32_t* pairs);
void stmatrix_m16n8(uint32_t address, const uint32_t* codes);

// global_wait.cpp
void await_change(const uint64_t* word, uint64_t seen);

// named_barrier.cpp
// If it waits, it says whether the condition held in all threads.
bool arrive_at_named_barrier(int id, int threads, bool waits, bool condition = true);

// mbarrier.cpp
void mbarrier_init(uint32_t address, int arrivals);
void fence_mbarrier_init();
void mbarrier_arrive(uint32_t address, int arrivals, int expected_bytes = 0);
void mbarrier_track_copies(uint32_t address);  // cp.async.mbarrier.arrive
void mbarrier_wait(uint32_t address, uint32_t parity);

// async_proxy.cpp
void fence_async_proxy();

// tma.cpp. `map` is a CUtensorMap of encode_tensor_map, and `at` has a coordinate for each axis.
enum class Reduction : uint8_t { kNone, kAddFp32, kAddFp16 };

void load_tensor(uint32_t target, const void* map, const int* at, uint32_t mbarrier);
void store_tensor(const void* map, const int* at, uint32_t source);
void load_bulk(uint32_t target, const void* source, int bytes, uint32_t mbarrier);
void reduce_bulk(Reduction reduction, void* target, uint32_t source, int bytes);
void copy_to_block(int rank, uint32_t target, uint32_t source, int bytes, uint32_t mbarrier);
void commit_bulk_group();
void wait_for_bulk_groups(bool only_reads);

// cluster.cpp. `ranks` has a bit for each block that gets the box, at the same addresses.
int cluster_rank();
void sync_cluster();
void mbarrier_arrive_in(int rank, uint32_t address);
void multicast_tensor(uint32_t target, const void* map, const int* at, uint32_t mbarrier,
                      uint16_t ranks);

// mma.cpp
void truncating_mma(Element type, float* d, const uint32_t* a, const uint32_t* b);

// wgmma.cpp
struct Wgmma {
  Element type;
  int columns;
  float* d;
  const uint32_t* a_registers;  // null where A has a descriptor
  uint64_t a;
  uint64_t b;
  bool transpose_a;
  bool transpose_b;
  bool add;
};

void wgmma_fence();
void wgmma(Wgmma operands);
void wgmma_commit();
void wgmma_wait(int pending);

}  // namespace fmha::kernels::emulator
