// The shared memory and workspace of the one-pass backward.
#pragma once

#include "hopper/pipeline.cuh"
#include "hopper/roles.cuh"
#include "hopper/statistics.cuh"

namespace fmha::kernels::hopper {

// What holds for inputs of any type.
template <BackwardTile Tile>
struct BackwardLayout {
  static constexpr int kDim = Tile.head_dim;
  static constexpr int kRows = Tile.rows;
  static constexpr int kKeys = Tile.keys;
  static constexpr int kGroups = 2;
  static constexpr int kWarps = kGroups * kGroupWarps;
  static_assert(kKeys == kGroups * kGroupRows && Tile.value_dim == kDim);

  using KeyTile = SharedTile<kKeys, kDim>;
  using ScoreTile = SharedTile<kRows, kKeys>;
  using GradientTile = SharedTile<kWarpRows, kDim>;  // a warp's dK or dV
  using Statistics = Record<kRows>;

  // dQ is computed transposed, in a piece for each consumer: one panel of the head dim by 64 rows.
  // Its sums lie in the order of the consumer's registers.
  using PieceTile = SharedTile<kGroupRows, kPanelColumns>;
  static constexpr int kPieceFloats = kPanelColumns * kGroupRows;
  static constexpr int kPieceBytes = kPieceFloats * sizeof(float);
  static constexpr bool kHalfSums = Tile.wide_stages != 0;  // see half_sums.cuh
  static constexpr int kSumBytes = kPieceBytes / (kHalfSums ? 2 : 1);
  static_assert(kRows * KeyTile::kPanels == kGroups * kGroupRows);
  static_assert(kGroupWarps * GradientTile::kBytes <= kPieceBytes, "dK and dV leave as dQ does");
  static_assert(kEndRecords * PieceTile::kBytes <= kPieceBytes);

  static FMHA_DEVICE int panel_of(int group) { return group % KeyTile::kPanels; }
  static FMHA_DEVICE int row_of(int group) { return group / KeyTile::kPanels * kGroupRows; }

  static FMHA_DEVICE float* dq_piece(const BackwardParams& params, const Work& work, int head,
                                     int block, int group) {
    const int64_t place = sum_place(params.list, work, head, block);
    return params.dq_sums + (place * kGroups + group) * int{kSumBytes / sizeof(float)};
  }

  static FMHA_DEVICE Counter* turn_of(const BackwardParams& params, const Work& work, int head,
                                      int block, int group) {
    return params.turns + Statistics::index(work, head, block) * kGroups + group;
  }

  static FMHA_DEVICE PieceTile piece_in(const void* outbox, int record) {
    return {shared_address(outbox) + record * PieceTile::kBytes};
  }

  static FMHA_DEVICE GradientTile gradient_in(const void* outbox, int warp) {
    return {shared_address(outbox) + warp * GradientTile::kBytes};
  }
};

// For 16-bit inputs.
template <BackwardTile Tile>
struct BackwardShared : BackwardLayout<Tile> {
  using Layout = BackwardLayout<Tile>;
  using Layout::kGroups;
  using Layout::kWarps;
  using KeyTile = typename Layout::KeyTile;
  using ScoreTile = typename Layout::ScoreTile;
  using RowTile = SharedTile<Tile.rows, Tile.head_dim>;
  using BiasTile = SharedTile<Tile.rows, Tile.bias != 0 ? Tile.keys : 0>;
  using Keys = Pipeline<Tile.key_stages, KeyTile::kBytes>;
  using Rows = Pipeline<Tile.row_stages, RowTile::kBytes>;
  using KeyStage = typename Keys::Slot;
  using RowStage = typename Rows::Slot;

  typename Keys::Storage k, v;
  typename Rows::Storage q, d_o;
  unsigned char ds_and_bias[2 * ScoreTile::kBytes + Tile.row_stages * BiasTile::kBytes];
  unsigned char outbox[kGroups][Layout::kPieceBytes];
  typename Layout::Statistics statistics[Tile.row_stages];
  Queue queue;
  WorkSource<Design::kOnePass, Tile.masked != 0> source;
  DropoutKey dropout_key;
  Keys k_ring, v_ring;
  Rows row_ring;
  Ring<2> ds_ring;  // never released: whoever has posted a dS is done with the one before
  Ring<1> outbox_ring[kGroups];

  FMHA_DEVICE void init() {
    queue.init(kWarps + kGroups);
    k_ring.init(1, kWarps);
    v_ring.init(1, kWarps);
    row_ring.init(1, kWarps * (kLanes + 1));  // each lane for the statistics, each warp for tiles
    ds_ring.init(kWarps, 1);
    for (Ring<1>& ring : outbox_ring) ring.init(kGroupWarps, 1);
  }

  FMHA_DEVICE KeyTile k_at(KeyStage at) const { return {shared_address(k[at.slot()])}; }
  FMHA_DEVICE KeyTile v_at(KeyStage at) const { return {shared_address(v[at.slot()])}; }
  FMHA_DEVICE RowTile q_at(RowStage at) const { return {shared_address(q[at.slot()])}; }
  FMHA_DEVICE RowTile d_o_at(RowStage at) const { return {shared_address(d_o[at.slot()])}; }
  FMHA_DEVICE ScoreTile ds_at(Cursor<2> at) const {
    return {shared_address(ds_and_bias) + at.slot() * ScoreTile::kBytes};
  }

  FMHA_DEVICE BiasTile bias_at(RowStage at) const {
    return {shared_address(ds_and_bias) + 2 * ScoreTile::kBytes + at.slot() * BiasTile::kBytes};
  }

  static FMHA_DEVICE bool copies_bias(const Params& params) {
    return Tile.bias != 0 && params.copies_bias != 0;
  }
};

}  // namespace fmha::kernels::hopper
