#pragma once

#include <cstdint>

#include "base/portability.hpp"

namespace fmha::kernels {

inline constexpr int kPanelColumns = 64;

// 16-bit values in shared memory, as a row of panels. Each is 64 columns (128 bytes) wide, under
// TMA's 128-byte swizzle: the 16-byte pieces of a row are permuted by its number
// modulo 8.
template <int Rows, int Columns>
struct SharedTile {
  static_assert(Rows % 8 == 0 && Columns % 16 == 0);
  static constexpr int kRowBytes = 2 * kPanelColumns;
  static constexpr int kPanelBytes = Rows * kRowBytes;
  static constexpr int kPanels = (Columns + kPanelColumns - 1) / kPanelColumns;
  static constexpr int kBytes = kPanels * kPanelBytes;

  uint32_t address;  // a multiple of 1024

  // The same tile from a later row on, which is a multiple of 8.
  FMHA_HOST_DEVICE SharedTile from_row(int row) const { return {address + row * kRowBytes}; }

  FMHA_HOST_DEVICE SharedTile<Rows, kPanelColumns> panel(int index) const {
    return {address + index * kPanelBytes};
  }

  // The address of 8 columns of a row, counted within the first panel.
  FMHA_HOST_DEVICE uint32_t piece(int row, int index) const {
    return address + row * kRowBytes + (index ^ (row & 7)) * 16;
  }
};

// The length of a ragged tensor map's row axis. sm90/tensor_map.cpp explains it.
inline constexpr int kRaggedRows = 1 << 30;

}  // namespace fmha::kernels
