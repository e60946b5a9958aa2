// Tiles of 16-bit values in shared memory, and their way to and from registers.
#pragma once

#include "common/fragment.cuh"
#include "hopper/params.hpp"
#include "hopper/sync.cuh"

namespace fmha::kernels::hopper {

// A tile is a row of panels, each 64 columns (128 bytes) wide, under the 128-byte swizzle: the
// 16-byte pieces of a row are permuted by the row's number modulo 8.
template <int Rows, int Columns>
struct SharedTile {
  static_assert(Rows % 8 == 0 && Columns % kPanelColumns == 0);
  static constexpr int kRowBytes = 2 * kPanelColumns;
  static constexpr int kPanelBytes = Rows * kRowBytes;
  static constexpr int kPanels = Columns / kPanelColumns;
  static constexpr int kBytes = kPanels * kPanelBytes;

  uint32_t address;  // a multiple of 1024

  // The same tile from a later row on, which is a multiple of 8.
  FMHA_DEVICE SharedTile from_row(int row) const { return {address + row * kRowBytes}; }

  FMHA_DEVICE SharedTile<Rows, kPanelColumns> panel(int index) const {
    return {address + index * kPanelBytes};
  }

  // The address of 8 columns of a row, counted within the first panel.
  FMHA_DEVICE uint32_t piece(int row, int index) const {
    return address + row * kRowBytes + (index ^ (row % 8)) * 16;
  }

  // What a lane gives to ldmatrix or stmatrix for the first 16 rows and columns 16 * step on.
  FMHA_DEVICE uint32_t matrix_row(int step) const {
    const int lane = lane_index();
    return (piece(lane % 16, lane / 16) ^ (step % 4 * 32)) + step / 4 * kPanelBytes;
  }
};

// Reads the tile's first 16 rows into the calling warp.
template <int Rows, int Columns>
FMHA_DEVICE Fragment<Columns> read_rows(SharedTile<Rows, Columns> tile) {
  Fragment<Columns> fragment;
#pragma unroll
  for (int step = 0; step < Columns / 16; ++step) {
    uint32_t* pairs = &fragment.pairs[4 * step];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(tile.matrix_row(step))
                 : "memory");
  }
  return fragment;
}

// Writes the calling warp's 16 rows as the tile's first.
template <int Rows, int Columns>
FMHA_DEVICE void write_rows(SharedTile<Rows, Columns> tile, const Fragment<Columns>& fragment) {
#pragma unroll
  for (int step = 0; step < Columns / 16; ++step) {
    const uint32_t* pairs = &fragment.pairs[4 * step];
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     tile.matrix_row(step)),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  }
}

// Writes the 16 rows of a warpgroup's `warp` as the panel's columns from 16 * warp on.
template <int Rows, int Count>
FMHA_DEVICE void write_transposed(SharedTile<Rows, kPanelColumns> panel, int warp,
                                  const Fragment<Count>& fragment) {
  const int lane = lane_index();
  const uint32_t first = panel.piece(lane % 8 + lane / 16 * 8, 2 * warp + lane / 8 % 2);
#pragma unroll
  for (int step = 0; step < Count / 16; ++step) {
    const uint32_t* pairs = &fragment.pairs[4 * step];
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     first + step * 16 * panel.kRowBytes),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  }
}

}  // namespace fmha::kernels::hopper
