// The Hopper kernels' use of variant/score.hpp.
#pragma once

#include "hopper/params.hpp"
#include "sm90/shared_tile.cuh"

namespace fmha::kernels::hopper {

template <Element Type, auto Tile>
using HopperScorer = Scorer<Type, score_changes_of(Tile), Accuracy::kFast>;

FMHA_DEVICE SequenceView view_of(const Work& work) {
  return {work.sequence, work.batch, work.queries.first, work.band.rows, work.band.columns};
}

template <bool Transposed>
FMHA_DEVICE TileCoordinates<Transposed> coordinates_of(const Work& work, Cell corner) {
  return {view_of(work), corner};
}

// Calls visit(index, bias) for the lane's scores. `address_of(step)` is what the lane gives
// ldmatrix for columns 16 * step on.
template <Element Type, bool Transposed, int Columns, class Visit, class Address>
FMHA_DEVICE void read_bias_tile(Visit visit, Address address_of) {
#pragma unroll
  for (int step = 0; step < Columns / 16; ++step) {
    uint32_t pairs[4];
    ldmatrix<Transposed>(pairs, address_of(step));
#pragma unroll
    for (int i = 0; i < 8; ++i) visit(8 * step + i, unpack<Type>(pairs[i / 2])[i % 2]);
  }
}

}  // namespace fmha::kernels::hopper
