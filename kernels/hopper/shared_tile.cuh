// Between shared tiles and registers.
#pragma once

#include "common/fragment.cuh"
#include "hopper/params.hpp"
#include "hopper/sync.cuh"

namespace fmha::kernels::hopper {

// What a lane gives to ldmatrix or stmatrix for the first 16 rows and columns 16 * step on.
template <int Rows, int Columns>
FMHA_DEVICE uint32_t matrix_row(SharedTile<Rows, Columns> tile, int step) {
  const int lane = lane_index();
  return (tile.piece(lane % 16, lane / 16) ^ (step % 4 * 32)) + step / 4 * tile.kPanelBytes;
}

// Reads the tile's first 16 rows into the calling warp.
template <int Rows, int Columns>
FMHA_DEVICE Fragment<Columns> read_rows(SharedTile<Rows, Columns> tile) {
  Fragment<Columns> fragment;
#pragma unroll
  for (int step = 0; step < Columns / 16; ++step) {
    ldmatrix<false>(&fragment.pairs[4 * step], matrix_row(tile, step));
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
                     matrix_row(tile, step)),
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
