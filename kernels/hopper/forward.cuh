// Attention forward in 16 bits. docs/internals/hopper.md explains the schedule.
#pragma once

#include "hopper/forward_shared.cuh"
#include "hopper/scoring.cuh"
#include "variant/dropout_by_shuffle.cuh"

namespace fmha::kernels::hopper {

template <Element Type, ForwardTile Tile>
class Forward {
 public:
  using Shared = ForwardShared<Type, Tile>;

 private:
  static constexpr int kKeys = Tile.keys;
  static constexpr bool kGeneral = Tile.general != 0;
  static constexpr bool kDropout = Tile.dropout != 0;
  using Slot = typename Shared::Slot;
  using RowSoftmax = Softmax<Type, kGeneral>;

  class Consumer {
   public:
    FMHA_DEVICE Consumer(const Params& params, Shared& shared, int warp)
        : params_(params), shared_(shared), warp_(warp) {}

    FMHA_DEVICE void run() {
      take_queries();
      if (!next_.exists()) return;
      Rows rows = next_;
      k_ = shared_.tiles.wait_full(cursor_);
      issue_scores();
      wait_for_scores<0>(rows, rows.keys.first);
      RowSoftmax softmax(scorer().to_log2());
      softmax.cover(scores_);
      look_ahead(rows.has_one_step());

      while (true) {
        if constexpr (kDropout) draw(rows, rows.keys.first);
        softmax.absorb_covered(scores_, probs_);
        drop(rows, rows.keys.first);
        const int last = rows.keys.end - 1;
        for (int block = rows.keys.first + 1; block < last; ++block) {
          take_step<false>(rows, block, softmax);
        }
        if (last > rows.keys.first) take_step<true>(rows, last, softmax);
        if (!next_.exists()) break;

        // The next tile's first scores go with this one's last P V, so the pipeline never drains.
        const Queue::Place finished = rows.place;
        const Slot v = multiply(!rows.has_one_step());
        rows = next_;
        wait_for_scores<1>(rows, rows.keys.first);
        RowSoftmax begun(scorer().to_log2());
        begun.cover(scores_);
        end_step(rows.has_one_step(), v);
        store(softmax, finished);
        softmax = begun;
      }

      issue_output(!rows.has_one_step());
      wait_for_output(v_);
      store(softmax, rows.place);
      wait_for_stores_to_read();
    }

   private:
    // The warp's 16 rows of a tile.
    struct Rows {
      Queue::Place place;
      Blocks keys;
      Blocks unmasked;

      FMHA_DEVICE bool exists() const { return keys.end != 0; }
      FMHA_DEVICE bool has_one_step() const { return keys.end - keys.first == 1; }
    };

    FMHA_DEVICE HopperScorer<Type, Tile> scorer() const { return {params_.score}; }

    FMHA_DEVICE int row_in(const Work& work) const { return work.start + warp_ * kWarpRows; }

    FMHA_DEVICE void take_queries() {
      const Queue::Place place = place_.next();
      const Work& work = shared_.queue.wait(place);
      next_ = {place,
               {work.block, work.block + work.steps},
               work.band.interior(row_in(work), kWarpRows, kKeys)};
      if (next_.exists()) shared_.take_queries(queries_, cursor_, place, warp_);
    }

    // For a block that is not its tile's first.
    template <bool Last>
    FMHA_DEVICE void take_step(const Rows& rows, int block, RowSoftmax& softmax) {
      const Slot v = multiply(block > rows.keys.first + 1);
      wait_for_scores<1>(rows, block);
      end_step(Last, v);
      if constexpr (kDropout) draw(rows, block);
      if (!softmax.try_absorb(scores_, probs_)) {
        softmax.absorb_raising(scores_, probs_, output_);
      }
      drop(rows, block);
    }

    // Gathers the next products' operands.
    FMHA_DEVICE void look_ahead(bool last_step) {
      if (last_step) take_queries();
      if (!last_step || next_.exists()) k_ = shared_.tiles.wait_full(cursor_);
      v_ = shared_.tiles.wait_full(cursor_);
    }

    // Looks ahead while P V runs, which lets ptxas start the exponentials there too. That needs a
    // long ring, and registers to spare.
    FMHA_DEVICE void end_step(bool last_step, Slot v) {
      constexpr bool kRoomy = Tile.slots > 5 && Tile.value_dim < 128;
      if constexpr (kRoomy) look_ahead(last_step);
      wait_for_output(v);
      if constexpr (!kRoomy) look_ahead(last_step);
    }

    FMHA_DEVICE void issue_scores() {
      issue_product<Type>(scores_, queries_,
                          over_columns(shared_.template tile<typename Shared::KeyTile>(k_)));
    }

    FMHA_DEVICE void issue_output(bool add) {
      issue_sum<Type>(output_, probs_,
                      over_rows(shared_.template tile<typename Shared::ValueTile>(v_)), add);
    }

    // Starts the next scores, then P V for the last ones.
    FMHA_DEVICE Slot multiply(bool add) {
      pin(probs_);
      issue_scores();
      issue_output(add);
      return v_;
    }

    template <int Pending>
    FMHA_DEVICE void wait_for_scores(const Rows& rows, int block) {
      wait_for<Pending>(scores_);
      shared_.tiles.release(k_);
      const Work& work = shared_.queue[rows.place];
      if constexpr (kGeneral) adjust_scores(work, block * kKeys);
      if (!rows.unmasked.contains(block)) {
        hide(scores_, work.band, row_in(work), block * kKeys, -kInfinity);
      }
    }

    FMHA_DEVICE auto locate(const Work& work, int key) const {
      return coordinates_of<false>(work, {work.head, row_in(work), key});
    }

    FMHA_DEVICE void adjust_scores(const Work& work, int key) {
      const auto read_tile = [&](auto visit) {
        const Slot slot = shared_.tiles.wait_full(cursor_);
        const auto bias =
            shared_.template tile<typename Shared::BiasTile>(slot).from_row(warp_ * kWarpRows);
        read_bias_tile<Type, false, kKeys>(
            visit, [&](int step) { return matrix_row(bias, lane_index(), step); });
        shared_.tiles.release_after_loads(slot);
      };
      scorer().adjust(
          scores_, [&] { return locate(work, key); }, Shared::copies_bias(params_), read_tile);
    }

    FMHA_DEVICE void draw(const Rows& rows, int block) {
      const Work& work = shared_.queue[rows.place];
      dropped_.draw(params_.dropout, shared_.dropout_key, locate(work, block * kKeys));
      dropped_.pin();
    }

    FMHA_DEVICE void drop(const Rows& rows, int block) {
      if constexpr (kGeneral) {
        if (!params_.dropout.is_on()) return;
        draw(rows, block);
      }
      if constexpr (kGeneral || kDropout) dropped_.clear(probs_);
    }

    FMHA_DEVICE void wait_for_output(Slot v) {
      wait_for<0>(output_);
      shared_.tiles.release(v);
    }

    FMHA_DEVICE void store(const RowSoftmax& softmax, Queue::Place place) {
      Lse lse[2];
      softmax.finish(output_, lse);
      shared_.store(params_, place, output_, lse, [&](auto send) {
        send(round_to<Type>(output_, kGeneral || kDropout ? params_.dropout.rescale : 1));
      });
    }

    const Params& params_;
    Shared& shared_;
    int warp_;
    Queue::Place place_;
    Slot cursor_;
    Slot k_;
    Slot v_;
    Rows next_;  // the rows in `queries_`
    typename Shared::Queries queries_;
    DropMask<kGeneral || kDropout ? kKeys : 64, false> dropped_;
    Accumulator<kKeys> scores_;
    Fragment<kKeys> probs_;
    typename Shared::Output output_{};
  };

 public:
  static constexpr int kThreads = kGroupThreads + Shared::kWarps * kLanes;
  static constexpr int kPartialBytes = Shared::OutputSplits::kBytes;

  static FMHA_DEVICE void load(const Params& params, Shared& shared) {
    ForwardLoader<Type, Tile>(params, shared).run();
  }

  static FMHA_DEVICE void prefetch(const Params& /*params*/, const Work& /*work*/) {}

  static FMHA_DEVICE void help(const Params& params, Shared& /*shared*/, int /*helper*/) {
    if (elect_one()) prefetch_map(params.o);
  }

  static FMHA_DEVICE void consume(const Params& params, Shared& shared, int warp) {
    Consumer(params, shared, warp).run();
  }
};

}  // namespace fmha::kernels::hopper
