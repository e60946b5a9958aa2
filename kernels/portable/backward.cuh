// Attention backward on any matrix cores. A block takes a tile of keys through all the queries that
// see it. P and dS pass through shared memory, so that each of the five products is split among the
// warps in the way that suits it.
#pragma once

#include "portable/backward_ends.cuh"
#include "portable/scoring.cuh"
#include "portable/turn.cuh"
#include "variant/dropout.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Element Type, Tile Shape>
class PortableBackward {
  static constexpr int kDim = Shape.head_dim;
  static constexpr int kRows = Shape.rows;
  static constexpr int kKeys = Shape.keys;
  static constexpr int kStages = Shape.stages;
  static constexpr bool kGeneral = Shape.general != 0;

  using Ends = PortableEnds<Type, Shape>;
  using OwnPlace = PlaceOf<Shape>;
  using KeyTile = SharedTile<kKeys, kDim>;
  using RowTile = SharedTile<kRows, kDim>;
  using RowCopies = TileCopies<Ends::kThreads, RowTile, Shape.cdna4 != 0>;
  using ScoreTile = SharedTile<kRows, larger(kKeys, kPanelColumns)>;
  using ScorePart = Part<kRows, kKeys, Shape.warps>;
  static constexpr int kTeamWarps = Shape.warps / 2;
  using KeyPart = Part<kKeys, kDim, kTeamWarps>;
  using DqPart = typename Ends::DqPart;
  using Scores = Sums<ScorePart::kRows, ScorePart::kColumns, atom_of(Shape)>;
  // No softmax sees dK and dV, so they may lie as the larger MFMA leaves them.
  static constexpr bool kLargeAtom =
      kLanes == 64 && KeyPart::kRows % 32 == 0 && KeyPart::kColumns % 32 == 0;
  using Gradient = Sums<KeyPart::kRows, KeyPart::kColumns, atom_of(Shape, kLargeAtom ? 32 : 16)>;
  using Strip = Accumulator<ScorePart::kColumns>;
  using Bits = SharedDropMask<ScorePart::kRows, ScorePart::kColumns>;
  using Statistics = typename Ends::Statistics;

  static FMHA_DEVICE KeyTile k() { return {shared_base()}; }
  static FMHA_DEVICE KeyTile v() { return {k().address + KeyTile::kBytes}; }
  static FMHA_DEVICE ScoreTile p() { return {v().address + KeyTile::kBytes}; }
  static FMHA_DEVICE ScoreTile ds() { return {p().address + ScoreTile::kBytes}; }
  static FMHA_DEVICE RowTile q(int stage) {
    return {ds().address + ScoreTile::kBytes + 2 * stage * RowTile::kBytes};
  }
  static FMHA_DEVICE RowTile d_o(int stage) { return {q(stage).address + RowTile::kBytes}; }

  static_assert(Shape.stages == 1 || Shape.stages == 2, "backward has 1 or 2 stages");

 public:
  static constexpr int kThreads = Ends::kThreads;
  static constexpr int kSharedBytes =
      2 * (KeyTile::kBytes + kStages * RowTile::kBytes + ScoreTile::kBytes) +
      (kGeneral ? Shape.warps * Bits::kBytes : 0) + sizeof(OwnPlace);

  static FMHA_DEVICE void run(const BackwardParams& params) {
    for_own_tiles<kGeneral>(params.key_grid, [&](int position) {
      // A tile waits only for earlier ones. Tickets make sure that those have started.
      share_place<OwnPlace, kSharedBytes>(params, params.key_grid, [&] {
        return params.turns != nullptr ? take_ticket(params.ticket) : position;
      });
      PortableBackward tile(params);
      tile.accumulate();
      tile.finish(own_place());
    });
  }

 private:
  static FMHA_DEVICE const OwnPlace& own_place() { return shared_place<OwnPlace, kSharedBytes>(); }
  static FMHA_DEVICE bool is_listed() { return own_place().steps().is_listed(); }

  struct OwnStatistics {
    Statistics strips[Scores::kStrips][kHalves];
  };

  struct Step {
    int head;
    int index;  // among the tile's steps
    int block;
    bool is_full;  // by its list
    int record;
    int stage;
  };

  FMHA_DEVICE explicit PortableBackward(const BackwardParams& params)
      : params_(params), place_(own_place()), warp_(warp_index()) {
    if constexpr (kDim > 64) {
      place_.head = uniform(place_.head);
      place_.tile = uniform(place_.tile);
      place_.first_block = uniform(place_.first_block);
    }
  }

  FMHA_DEVICE typename Ends::Sources inputs() const { return {params_}; }
  FMHA_DEVICE PortableScorer<Type, Shape> scorer() const { return {params_.score}; }

  template <class Stored>
  static FMHA_DEVICE auto own_keys(const Place& place, const Stored& tensor, int columns) {
    return place.keys(tensor, place.head, columns).from(place.tile * kKeys);
  }

  // Rows go from last to first, each block for all the heads. Under a causal mask all tiles then
  // keep level: they find their rows in L2, and in deterministic mode none waits for another to
  // catch up.
  FMHA_DEVICE void accumulate() {
    const Blocks steps = own_place().steps().among(
        place_.sequence.band.transposed().reached(place_.tile * kKeys, kKeys, kRows));
    if (steps.first < steps.end) {
      const int first_head = place_.head * params_.group_size;
      const int end_head = first_head + params_.group_size;
      const schedule::Step last = own_place().steps().at(steps.end - 1);
      Step step{first_head,
                steps.end - 1,
                last.block,
                last.is_full,
                Ends::record_of(params_, place_, first_head, last.block),
                0};
      start_load<kThreads>(k(), own_keys(place_, inputs()[params_.k], params_.dim));
      start_value_load<kThreads, kGeneral>(
          v(), own_keys(place_, inputs()[params_.v], params_.value_dim), params_.v.column);
      start_row_loads(step);
      while (step.index >= steps.first) {
        const Step next = after(step, end_head);
        const OwnStatistics statistics = read_statistics(step.record);
        q_copies_.release();
        do_copies_.wait();
        sync_block();
        if (kStages == 2 && next.index >= steps.first) start_row_loads(next);
        write_scores(step, statistics);
        sync_block();
        // Loads that wait in registers need no second stage.
        const bool early = !RowCopies::kWritesAtStart && !inputs().are_fp8();
        if (kStages == 1 && early && next.index >= steps.first) start_row_loads(next);
        add_query_gradient(step);
        add_key_gradients(step);
        if (kStages == 1 && next.index >= steps.first) {
          sync_block();
          if (!early) start_row_loads(next);
        }
        step = next;
      }
      sync_block();
    }
  }

  FMHA_DEVICE Step after(Step step, int end_head) const {
    const int stage = (step.stage + 1) & (kStages - 1);
    const int heads = step.head + 1 < end_head ? 1 : 1 - params_.group_size;
    const int steps = step.head + 1 < end_head ? 0 : -1;
    const int index = step.index + steps;
    const schedule::Step at = own_place().steps().at(is_listed() ? larger(index, 0) : index);
    const int blocks = is_listed() ? at.block - step.block : steps;
    const int records = heads * ceil_div(afresh(place_.sequence.band.rows), kRows) + blocks;
    return {step.head + heads, index, at.block, at.is_full, step.record + records, stage};
  }

  FMHA_DEVICE void finish(const Place& place) const {
    const KeyPart part(warp_ % kTeamWarps);
    const float factor =
        makes_dk() ? params_.score.scale * inputs().scale(FMHA_SCALE_Q)
                   : (kGeneral ? params_.dropout.rescale : 1) * inputs().scale(FMHA_SCALE_DO);
    gradient_.template write<Type>(window(makes_dk() ? k() : v(), part.row, part.column), factor);
    sync_block();
    store<kThreads>(own_keys(place, params_.dk, params_.dim), k());
    store<kThreads>(own_keys(place, params_.dv, params_.value_dim), v());
  }

  FMHA_DEVICE void start_row_loads(Step step) {
    const int row = step.block * kRows;
    start_load<kThreads>(q_copies_, q(step.stage),
                         place_.queries(inputs()[params_.q], step.head, params_.dim).from(row));
    start_load<kThreads>(
        do_copies_, d_o(step.stage),
        place_.queries(inputs()[params_.d_o], step.head, params_.value_dim).from(row));
  }

  FMHA_DEVICE OwnStatistics read_statistics(int record) const {
    const Statistics* first = Ends::statistics(params_, record) + ScorePart(warp_).row + lane_row();
    OwnStatistics own;
    FMHA_UNROLL
    for (int i = 0; i < Scores::kStrips * kHalves; ++i)
      own.strips[i / kHalves][i % kHalves] = first[size_t{16} / kHalves * i];
    return own;
  }

  // Leaves P and dS in shared memory.
  FMHA_DEVICE void write_scores(Step step, const OwnStatistics& statistics) const {
    const ScorePart part(warp_);
    Scores scores;
    Scores dp;
    add_product<Type, kDim, Sum::kOverColumns, Sum::kOverColumns>(
        scores, window(q(step.stage), part.row, 0), window(k(), part.column, 0));
    add_product<Type, kDim, Sum::kOverColumns, Sum::kOverColumns>(
        dp, window(d_o(step.stage), part.row, 0), window(v(), part.column, 0));

    const int row = step.block * kRows + part.row;
    const int key = afresh(place_.tile) * kKeys + part.column;
    if (kGeneral && params_.dropout.is_on())
      bits().draw(coordinates_of(place_, {step.head, row, key}));
    FMHA_UNROLL
    for (int strip = 0; strip < Scores::kStrips; ++strip) {
      const auto probs =
          differentiate(scores.strips[strip], dp.strips[strip], statistics.strips[strip], step,
                        strip, row + 16 * strip, key);
      write_strip(window(p(), part.row, part.column), 16 * strip, probs);
      write_strip(window(ds(), part.row, part.column), 16 * strip,
                  round_to<Type>(dp.strips[strip]));
    }
  }

  // Gives the kept probabilities of a strip that starts at (row, key), and turns its dP into dS.
  FMHA_DEVICE auto differentiate(Strip& scores, Strip& dp, const Statistics (&statistics)[kHalves],
                                 Step step, int strip, int row, int key) const {
    const int head = step.head;
    const Band& band = place_.sequence.band;
    const bool dropout = kGeneral && params_.dropout.is_on();
    const auto where = coordinates_of(place_, {head, row, key});
    const auto derivative =
        adjust_scores<Type, Shape>(params_, inputs().product_unit(), scores, where);
    const bool near =
        all_lanes(!Ends::has_far_lse(statistics[0]) && !Ends::has_far_lse(statistics[kHalves - 1]));
    if (!near ||
        !(is_listed() ? step.is_full : band.shows_whole(row, 16, key, ScorePart::kColumns))) {
      if (!near) renormalise_far_rows(scores, statistics, head, row);
      if (is_listed()) {
        hide_by_pattern(params_, scores, band, where);
      } else {
        hide(scores, band, row, key, -kInfinity);
      }
    }
    if constexpr (widens(Type, Shape)) {
      const float unit = inputs().scale(FMHA_SCALE_V) * inputs().scale(FMHA_SCALE_DO);
      FMHA_UNROLL
      for (int i = 0; i < dp.kCount; ++i) dp[i] *= unit;
    }
    if (dropout) bits().clear_and_rescale(strip, dp);
    FMHA_UNROLL
    for (int i = 0; i < dp.kCount; ++i) {
      const Statistics& own = statistics[dp.half_of(i)];
      scores[i] = fast_exp2(fused(scores[i], scorer().to_log2(), -own[0]));
      dp[i] = scores[i] * (dp[i] - own[1]);
    }
    auto probs = round_to<Type>(scores);
    if (dropout) bits().clear(strip, probs);
    if (kGeneral && params_.dbias.data != nullptr) {
      store_entries<Type>(params_.dbias, where, band.columns, dp);
    }
    scorer().chain(derivative, dp);
    return probs;
  }

  FMHA_DEVICE void renormalise_far_rows(Strip& scores, const Statistics (&statistics)[kHalves],
                                        int head, int row) const {
    const Place place = own_place();  // anew, to hold no register
    const Lse* own = params_.far_lse + place.first_lse(params_, head) + afresh(row) + lane_row();
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      if (!Ends::has_far_lse(statistics[half])) continue;
      const Lse again = own[size_t{8} * half];
      FMHA_UNROLL
      for (int i = 0; i < scores.kCount; ++i) {
        if (scores.half_of(i) != half) continue;
        scores[i] = renormalise(scores[i], scorer().to_natural(), again);
      }
    }
  }

  FMHA_DEVICE Bits bits() const {
    return {params_.dropout, q(kStages).address + warp_ * Bits::kBytes};
  }

  // Half the warps make dK and half dV, so that each has one large part and reads a third less.
  FMHA_DEVICE bool makes_dk() const { return warp_ < kTeamWarps; }

  FMHA_DEVICE void add_key_gradients(Step step) {
    const KeyPart part(warp_ % kTeamWarps);
    add_product<Type, kRows, Sum::kOverRows, Sum::kOverRows>(
        gradient_, window(makes_dk() ? ds() : p(), 0, part.row),
        window(makes_dk() ? q(step.stage) : d_o(step.stage), 0, part.column));
  }

  // The tile's place in the list of the step's rows, so that tiles which skip them take no turn.
  // One thread finds it, and the others give -1. All do where this head sees nothing, and adds
  // zeros.
  FMHA_DEVICE int find_listed_turn(Step step) const {
    const schedule::Schedule& rows = params_.row_grid.schedule;
    const Band& band = place_.sequence.band;
    const int index =
        rows.form.first_of(place_.first_block, ceil_div(band.rows, kRows), step.head) + step.block;
    const schedule::BlockList tiles{rows.form.entries_of(index),
                                    rows.tiling.blocks(band, step.block).first};
    int turn = -1;
    FMHA_ROLLED
    for (int i = static_cast<int>(thread_index()); i < rows.form.counts[index]; i += kThreads) {
      if (tiles[i].block == place_.tile) turn = i;
    }
    return turn;
  }

  // In deterministic mode the tiles of keys add to a block of rows in their own order.
  FMHA_DEVICE void add_query_gradient(Step step) const {
    const int listed = params_.turns != nullptr && is_listed() ? find_listed_turn(step) : -1;
    const auto turn = [&] {
      const int first = place_.sequence.band.reached(step.block * kRows, kRows, kKeys).first;
      return Turn<>{.counter = params_.turns + step.record,
                    .earlier = is_listed() ? listed : place_.tile - first,
                    .is_keeper = is_listed() ? listed >= 0 : thread_index() == 0};
    };
    if (params_.turns != nullptr) turn().wait();
    const DqPart part(warp_);
    Fragment<kKeys> left[DqPart::kRows / 16];
    read_strips(left, window(ds(), part.row, 0));
    // A few columns at a time, so that their additions drain under the next ones' products.
    FMHA_UNROLL
    for (int column = 0; column < DqPart::kColumns; column += Ends::kBatchColumns) {
      typename Ends::Batch dq;
      add_product<Type>(dq, left, window(k(), 0, part.column), column);
      Ends::for_own_sums(params_, step.record, column, dq,
                         [](float* sums, const float* values) { add_to_global(sums, values); });
    }
    if (params_.turns != nullptr) turn().pass();
  }

  const BackwardParams& params_;
  std::conditional_t<kDim <= 64, const Place&, Place> place_;  // whichever ptxas does not spill
  int warp_;
  RowCopies q_copies_;
  RowCopies do_copies_;
  Gradient gradient_;  // dK or dV
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
