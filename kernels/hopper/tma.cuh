// The copy engine. A tensor map's box is one panel wide; outside the tensor, loads read zeros and
// stores write nothing. One thread calls each of these.
#pragma once

#include "hopper/shared_tile.cuh"

// On sm_120 the cluster's form calls into the driver. Toolkits before that card lack the other.
#if __CUDA_ARCH__ >= 1200
#define FMHA_OWN_SHARED "shared::cta"
#else
#define FMHA_OWN_SHARED "shared::cluster"
#endif

namespace fmha::kernels::hopper {

// Where a tile starts in a b, h, s, d tensor.
struct Origin {
  int batch;
  int head;
  int row;
};

FMHA_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

template <int Rows, int Columns>
FMHA_DEVICE void load_tile(SharedTile<Rows, Columns> tile, const CUtensorMap& map, Origin at,
                           Barrier barrier) {
#pragma unroll
  for (int panel = 0; panel < tile.kPanels; ++panel) {
    asm volatile("cp.async.bulk.tensor.4d." FMHA_OWN_SHARED
                 ".global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(tile.panel(panel).address),
                 "l"(&map), "r"(panel * kPanelColumns), "r"(at.row), "r"(at.head), "r"(at.batch),
                 "r"(barrier.address)
                 : "memory");
  }
}

// Brings a tile into L2.
template <int Columns>
FMHA_DEVICE void prefetch_tile(const CUtensorMap& map, Origin at) {
#pragma unroll
  for (int column = 0; column < Columns; column += kPanelColumns) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
                 "r"(column), "r"(at.row), "r"(at.head), "r"(at.batch)
                 : "memory");
  }
}

template <int Rows, int Columns>
FMHA_DEVICE void store_tile(const CUtensorMap& map, Origin at, SharedTile<Rows, Columns> tile) {
#pragma unroll
  for (int panel = 0; panel < tile.kPanels; ++panel) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];" ::"r"(
            tile.panel(panel).address),
        "l"(&map), "r"(panel * kPanelColumns), "r"(at.row), "r"(at.head), "r"(at.batch)
        : "memory");
  }
}

FMHA_DEVICE void load_bytes(uint32_t target, const void* source, int bytes, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(target),
      "l"(source), "r"(bytes), "r"(barrier.address)
      : "memory");
}

FMHA_DEVICE void add_floats(float* target, uint32_t source, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(target),
      "r"(source), "r"(bytes)
      : "memory");
}

FMHA_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until this thread's committed stores have read their shared memory.
FMHA_DEVICE void wait_for_stores_to_read() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

}  // namespace fmha::kernels::hopper
