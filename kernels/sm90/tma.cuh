// Copies by TMA. A tensor map's box is one panel wide; outside the tensor, loads read zeros and
// stores write nothing. One thread calls each of these.
#pragma once

#include "sm90/shared_tile.cuh"

// On sm_120 the cluster's form calls into the driver. Toolkits before that card lack the other.
#if __CUDA_ARCH__ >= 1200
#define FMHA_OWN_SHARED "shared::cta"
#else
#define FMHA_OWN_SHARED "shared::cluster"
#endif

namespace fmha::kernels::sm90 {

// Where a tile starts. In a map that is not ragged, `end` is 0 and `row` is the batch entry's.
struct Origin {
  int batch;
  int head;
  int end;
  int row;
  int column = 0;

  FMHA_DEVICE int sequence_in(const TensorMap& map) const { return batch * map.batch_step + end; }
};

FMHA_DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map.descriptor) : "memory");
}

FMHA_DEVICE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// With `evict_first`, nearly all that is loaded leaves L2 before anything else. A choice between
// two whole policies would keep both in registers.
FMHA_DEVICE uint64_t l2_policy(bool evict_first) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_normal.L2::evict_first.b64 %0, %1;"
      : "=l"(policy)
      : "f"(evict_first ? 0x1p-8F : 1));
  return policy;
}

// Loads one box into each panel of the tile, under one l2_policy or none.
template <int Rows, int Columns, class... Policy>
FMHA_DEVICE void load_box(SharedTile<Rows, Columns> tile, const TensorMap& map, Origin at,
                          Barrier barrier, Policy... policy) {
#define FMHA_LOAD(HINT, OPERAND, ...)                                                         \
  asm volatile(                                                                               \
      "cp.async.bulk.tensor.5d." FMHA_OWN_SHARED ".global.mbarrier::complete_tx::bytes" HINT  \
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7]" OPERAND ";" ::"r"(tile.panel(panel).address), \
      "l"(&map.descriptor), "r"(at.column + panel * kPanelColumns), "r"(at.row),              \
      "r"(at.sequence_in(map)), "r"(at.head), "r"(map.last), __VA_ARGS__                      \
      : "memory")
#pragma unroll
  for (int panel = 0; panel < tile.kPanels; ++panel) {
    if constexpr (sizeof...(Policy) == 0) {
      FMHA_LOAD("", "", "r"(barrier.address));
    } else {
      FMHA_LOAD(".L2::cache_hint", ", %8", "r"(barrier.address), "l"((policy, ...)));
    }
  }
#undef FMHA_LOAD
}

// Box is the map's rows, where they are fewer than the tile's.
template <int Box = 0, int Rows, int Columns>
FMHA_DEVICE void load_tile(SharedTile<Rows, Columns> tile, const TensorMap& map, Origin at,
                           Barrier barrier) {
  constexpr int kStep = Box + (Box == 0 ? Rows : 0);
#pragma unroll
  for (int row = 0; row < Rows; row += kStep, at.row += kStep) {
    load_box(tile.from_row(row), map, at, barrier);
  }
}

// Brings one box of rows into L2.
template <int Columns>
FMHA_DEVICE void prefetch_tile(const TensorMap& map, Origin at) {
#pragma unroll
  for (int column = 0; column < Columns; column += kPanelColumns) {
    asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(
                     &map.descriptor),
                 "r"(column), "r"(at.row), "r"(at.sequence_in(map)), "r"(at.head), "r"(map.last)
                 : "memory");
  }
}

// Stores one box of rows.
template <int Panels = 0, int Rows, int Columns>
FMHA_DEVICE void store_tile(const TensorMap& map, Origin at, SharedTile<Rows, Columns> tile) {
#pragma unroll
  for (int panel = 0; panel < (Panels > 0 ? Panels : tile.kPanels); ++panel) {
    asm volatile(
        "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group"
        " [%1, {%2, %3, %4, %5, %6}], [%0];" ::"r"(tile.panel(panel).address),
        "l"(&map.descriptor), "r"(at.column + panel * kPanelColumns), "r"(at.row),
        "r"(at.sequence_in(map)), "r"(at.head), "r"(map.last)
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

// Unlike the rest, for a whole warp. Stores its 16 rows, from column First on, by way of the first
// 16 of `staging`, in as many goes as that is narrower. The map's box has 16 rows.
template <int First = 0, int Rows, int Staged, int Columns>
FMHA_DEVICE void send_rows(const TensorMap& map, Origin at, SharedTile<Rows, Staged> staging,
                           const Fragment<Columns>& rows) {
  constexpr int kNow = smaller(Staged, Columns - First);
  wait_for_stores_to_read();
  __syncwarp();
  write_rows<First, kNow>(staging, rows);
  fence_async_proxy();
  __syncwarp();
  if (elect_one()) {
    store_tile<ceil_div(kNow, kPanelColumns)>(
        map, {at.batch, at.head, at.end, at.row, at.column + First}, staging);
    commit_stores();
  }
  if constexpr (First + kNow < Columns) send_rows<First + kNow>(map, at, staging, rows);
}

}  // namespace fmha::kernels::sm90
