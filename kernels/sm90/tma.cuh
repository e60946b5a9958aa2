// Copies by TMA. A tensor map's box is one panel wide; outside the tensor, loads read zeros and
// stores write nothing. One thread calls each of these.
#pragma once

#include "sm90/shared_tile.cuh"

namespace fmha::kernels::sm90 {

// Where a tile starts. In a map that is not ragged, `end` is 0 and `row` is the batch entry's.
struct Origin {
  int batch;
  int head;
  int end;
  int row;
  int column = 0;

  FMHA_DEVICE BoxCorner corner_in(const TensorMap& map, int box_column) const {
    return {{box_column, row, batch * map.batch_step + end, head, map.last}};
  }

  FMHA_DEVICE BoxCorner packed_corner_in(const TensorMap& map, int box_column) const {
    return {{box_column, head, row, batch * map.batch_step + end, map.last}};
  }
};

// Loads one box into each panel of the tile, under one l2_policy or none.
template <int Rows, int Columns, class... Policy>
FMHA_DEVICE void load_box(SharedTile<Rows, Columns> tile, const TensorMap& map, Origin at,
                          Barrier barrier, Policy... policy) {
#pragma unroll
  for (int panel = 0; panel < tile.kPanels; ++panel) {
    load_tensor(tile.panel(panel).address, map.descriptor,
                at.corner_in(map, at.column + panel * kPanelColumns), barrier, policy...);
  }
}

// Box is the map's rows, where they are fewer than the tile's.
template <int Box = 0, int Rows, int Columns, class... Policy>
FMHA_DEVICE void load_tile(SharedTile<Rows, Columns> tile, const TensorMap& map, Origin at,
                           Barrier barrier, Policy... policy) {
  constexpr int kStep = Box + (Box == 0 ? Rows : 0);
#pragma unroll
  for (int row = 0; row < Rows; row += kStep, at.row += kStep) {
    load_box(tile.from_row(row), map, at, barrier, policy...);
  }
}

// Brings one box of rows into L2.
template <int Columns>
FMHA_DEVICE void prefetch_tile(const TensorMap& map, Origin at) {
#pragma unroll
  for (int column = 0; column < Columns; column += kPanelColumns) {
    prefetch_tensor(map.descriptor, at.corner_in(map, column));
  }
}

// Stores one box of rows.
template <int Panels = 0, int Rows, int Columns, class... Policy>
FMHA_DEVICE void store_tile(const TensorMap& map, Origin at, SharedTile<Rows, Columns> tile,
                            Policy... policy) {
#pragma unroll
  for (int panel = 0; panel < (Panels > 0 ? Panels : tile.kPanels); ++panel) {
    store_tensor(map.descriptor, at.corner_in(map, at.column + panel * kPanelColumns),
                 tile.panel(panel).address, policy...);
  }
}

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
