// How the tensor cores are told of a SharedTile.
#pragma once

#include "common/shared_tile.hpp"
#include "sm90/params.hpp"

namespace fmha::kernels::sm90 {

// A tile in shared memory as a factor of a product that sums over Depth values.
template <int Depth, int PanelBytes, bool Transposed>
struct Factor {
  static constexpr int kDepth = Depth;
  static constexpr bool kTransposed = Transposed;
  static constexpr uint32_t kLayout = kTileLayout;
  uint32_t address;

  // The low word of the descriptor for values 16 * step on: the start and, for a transposed tile,
  // the distance between panels, both in units of 16 bytes.
  FMHA_DEVICE uint32_t descriptor(int step) const {
    const uint32_t offset = Transposed ? step * 16 * 128 : step / 4 * PanelBytes + step % 4 * 32;
    return (address & 0x3ffff) / 16 + offset / 16 + ((Transposed ? PanelBytes / 16 : 1) << 16);
  }
};

template <int Rows, int Columns>
FMHA_DEVICE auto over_columns(SharedTile<Rows, Columns> tile) {
  return Factor<Columns, tile.kPanelBytes, false>{tile.address};
}

template <int Depth, int Rows, int Columns>
FMHA_DEVICE auto over_first_rows(SharedTile<Rows, Columns> tile) {
  return Factor<Depth, tile.kPanelBytes, true>{tile.address};
}

template <int Rows, int Columns>
FMHA_DEVICE auto over_rows(SharedTile<Rows, Columns> tile) {
  return over_first_rows<Rows>(tile);
}

}  // namespace fmha::kernels::sm90
