// Attention backward on any matrix cores. A block takes a tile of keys through all the queries that
// see it. P and dS pass through shared memory, so that each of the five products is split among the
// warps in the way that suits it.
#pragma once

#include "portable/backward_ends.cuh"
#include "portable/dropout.cuh"
#include "portable/scoring.cuh"

namespace fmha::kernels::inline FMHA_TARGET {

template <Element Type, Tile Shape>
class PortableBackward {
  static constexpr int kDim = Shape.head_dim;
  static constexpr int kRows = Shape.rows;
  static constexpr int kKeys = Shape.keys;
  static constexpr bool kGeneral = Shape.general != 0;

  using Ends = PortableEnds<Type, Shape>;
  using KeyTile = SharedTile<kKeys, kDim>;
  using RowTile = SharedTile<kRows, kDim>;
  using ScoreTile = SharedTile<kRows, larger(kKeys, kPanelColumns)>;
  using ScorePart = Part<kRows, kKeys, Shape.warps>;
  using KeyPart = Part<kKeys, kDim, Shape.warps>;
  using DqPart = typename Ends::DqPart;
  using Scores = typename ScorePart::Matrix;
  using Strip = Accumulator<ScorePart::kColumns>;
  using Bits = KeepBits<ScorePart::kRows, ScorePart::kColumns>;
  using Statistics = typename Ends::Statistics;

  static FMHA_DEVICE KeyTile k() { return {shared_base()}; }
  static FMHA_DEVICE KeyTile v() { return {k().address + KeyTile::kBytes}; }
  static FMHA_DEVICE RowTile q() { return {v().address + KeyTile::kBytes}; }
  static FMHA_DEVICE RowTile d_o() { return {q().address + RowTile::kBytes}; }
  static FMHA_DEVICE ScoreTile p() { return {d_o().address + RowTile::kBytes}; }
  static FMHA_DEVICE ScoreTile ds() { return {p().address + ScoreTile::kBytes}; }

 public:
  static constexpr int kThreads = Ends::kThreads;
  static constexpr int kSharedBytes = 2 * (KeyTile::kBytes + RowTile::kBytes + ScoreTile::kBytes) +
                                      (kGeneral ? Shape.warps * Bits::kBytes : 0);

  static FMHA_DEVICE void run(const BackwardParams& params) {
    for_own_tiles<kGeneral>(params.key_grid, [&](int position) {
      // A tile waits only for earlier ones. Tickets make sure that those have started.
      if (params.turns != nullptr) {
        if (thread_index() == 0) shared_at<int>(p().address) = take_ticket(params.ticket);
        sync_block();
        position = shared_at<int>(p().address);
      }
      PortableBackward(params, uniform(position)).run_tile();
    });
  }

 private:
  struct Step {
    int head;
    int block;
  };

  FMHA_DEVICE PortableBackward(const BackwardParams& params, int position)
      : params_(params), place_(params, params.key_grid, position), warp_(warp_index()) {}

  FMHA_DEVICE Rows own_keys(const Tensor& tensor, int columns) const {
    return place_.keys(tensor, place_.head, columns).from(place_.tile * kKeys);
  }

  FMHA_DEVICE void run_tile() {
    const Blocks blocks =
        place_.sequence.band.transposed().reached(place_.tile * kKeys, kKeys, kRows);
    if (blocks.first < blocks.end) {
      Step step{place_.head * params_.group_size, blocks.first};
      const int end_head = step.head + params_.group_size;
      start_load<kThreads>(k(), own_keys(params_.k, params_.dim));
      start_value_load<kThreads, kGeneral>(v(), own_keys(params_.v, params_.value_dim),
                                           params_.v.column);
      start_row_loads(step);
      while (step.head < end_head) {
        const Step next = step.block + 1 < blocks.end ? Step{step.head, step.block + 1}
                                                      : Step{step.head + 1, blocks.first};
        const int record = Ends::record_of(params_, place_.sequence, step.head, step.block);
        write_scores(step, record);
        sync_block();
        add_key_gradients();
        sync_block();
        if (next.head < end_head) start_row_loads(next);
        add_query_gradient(step, record);
        step = next;
      }
      sync_block();
    }
    const KeyPart part(warp_);
    part.template write<Type>(k(), dk_, params_.scale);
    part.template write<Type>(v(), dv_, kGeneral ? params_.dropout.rescale : 1);
    sync_block();
    store<kThreads>(own_keys(params_.dk, params_.dim), k());
    store<kThreads>(own_keys(params_.dv, params_.value_dim), v());
  }

  FMHA_DEVICE void start_row_loads(Step step) const {
    const int row = step.block * kRows;
    start_load<kThreads>(q(), place_.queries(params_.q, step.head, params_.dim).from(row));
    start_load<kThreads>(d_o(),
                         place_.queries(params_.d_o, step.head, params_.value_dim).from(row));
  }

  // Leaves P and dS in shared memory.
  FMHA_DEVICE void write_scores(Step step, int record) const {
    const ScorePart part(warp_);
    Statistics statistics[Scores::kStrips][kHalves];
    FMHA_UNROLL
    for (int i = 0; i < Scores::kStrips * kHalves; ++i) {
      statistics[i / kHalves][i % kHalves] =
          Ends::statistics(params_, record)[part.row + 16 / kHalves * i + lane_row()];
    }
    wait_for_copies();
    sync_block();

    Scores scores;
    Scores dp;
    add_product<Type, kDim, Sum::kOverColumns, Sum::kOverColumns>(scores, window(q(), part.row, 0),
                                                                  window(k(), part.column, 0));
    add_product<Type, kDim, Sum::kOverColumns, Sum::kOverColumns>(dp, window(d_o(), part.row, 0),
                                                                  window(v(), part.column, 0));

    const int row = step.block * kRows + part.row;
    const int key = place_.tile * kKeys + part.column;
    if (kGeneral && has_dropout(params_)) bits().draw(params_, place_, step.head, row, key);
    FMHA_UNROLL
    for (int strip = 0; strip < Scores::kStrips; ++strip) {
      const auto weights = differentiate(scores.strips[strip], dp.strips[strip], statistics[strip],
                                         step.head, strip, row + 16 * strip, key);
      write_strip(window(p(), part.row, part.column), 16 * strip, weights);
      write_strip(window(ds(), part.row, part.column), 16 * strip,
                  round_to<Type>(dp.strips[strip]));
    }
  }

  // Gives the kept weights of a strip that starts at (row, key), and turns its dP into dS.
  FMHA_DEVICE auto differentiate(Strip& scores, Strip& dp, const Statistics (&statistics)[kHalves],
                                 int head, int strip, int row, int key) const {
    const Band& band = place_.sequence.band;
    const bool dropout = kGeneral && has_dropout(params_);
    Strip slope{};
    if constexpr (kGeneral) {
      scale_scores(params_, scores, slope);
      add_bias<Type>(params_, place_, head, row, key, scores);
    }
    if (!band.shows_whole(row, 16, key, ScorePart::kColumns))
      hide(scores, band, row, key, -kInfinity);
    if (dropout) {
      FMHA_UNROLL
      for (int i = 0; i < dp.kCount; ++i)
        dp[i] *= bits().keeps(strip, i) ? params_.dropout.rescale : 0;
    }
    const float scale = kGeneral ? kLog2E : params_.scale * kLog2E;
    FMHA_UNROLL
    for (int i = 0; i < dp.kCount; ++i) {
      const Statistics& own = statistics[dp.half_of(i)];
      scores[i] = fast_exp2(fused(scores[i], scale, -own[0]));
      dp[i] = scores[i] * (dp[i] - own[1]);
    }
    auto weights = round_to<Type>(scores);
    if (dropout) bits().drop(strip, weights);
    if (kGeneral && params_.dbias.data != nullptr) {
      for_own_entries<ScorePart::kColumns>(
          params_.dbias, place_, head, row, key,
          [&](int i, uint16_t& dbias) { dbias = static_cast<uint16_t>(pack<Type>(dp[i], 0)); });
    }
    if (kGeneral && params_.cap != 0) {
      FMHA_UNROLL
      for (int i = 0; i < dp.kCount; ++i) dp[i] *= slope[i];
    }
    return weights;
  }

  FMHA_DEVICE Bits bits() const {
    return Bits(ds().address + ScoreTile::kBytes + warp_ * Bits::kBytes);
  }

  FMHA_DEVICE void add_key_gradients() {
    const KeyPart part(warp_);
    add_product<Type, kRows, Sum::kOverRows, Sum::kOverRows>(dv_, window(p(), 0, part.row),
                                                             window(d_o(), 0, part.column));
    add_product<Type, kRows, Sum::kOverRows, Sum::kOverRows>(dk_, window(ds(), 0, part.row),
                                                             window(q(), 0, part.column));
  }

  // In deterministic mode the tiles of keys add to a block of rows in their own order.
  FMHA_DEVICE void add_query_gradient(Step step, int record) const {
    const DqPart part(warp_);
    typename DqPart::Matrix dq;
    add_product<Type, kKeys, Sum::kOverColumns, Sum::kOverRows>(dq, window(ds(), part.row, 0),
                                                                window(k(), 0, part.column));
    const auto turn = [&] {
      return place_.tile - place_.sequence.band.reached(step.block * kRows, kRows, kKeys).first;
    };
    if (params_.turns != nullptr) {
      if (thread_index() == 0) await(params_.turns + record, turn());
      sync_block();
    }
    Ends::for_own_sums(params_, record, dq,
                       [](float* sums, const float* values) { add_to_global(sums, values); });
    if (params_.turns != nullptr) {
      sync_block();
      if (thread_index() == 0) publish(params_.turns + record, turn() + 1);
    }
  }

  const BackwardParams& params_;
  Place place_;
  int warp_;
  typename KeyPart::Matrix dk_;
  typename KeyPart::Matrix dv_;
};

}  // namespace fmha::kernels::inline FMHA_TARGET
