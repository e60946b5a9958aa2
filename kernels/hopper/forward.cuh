// Attention forward. docs/hopper.md explains the schedule.
#pragma once

#include "common/softmax.cuh"
#include "hopper/dropout.cuh"
#include "hopper/feed.cuh"
#include "hopper/parts.cuh"
#include "hopper/roles.cuh"
#include "hopper/scoring.cuh"
#include "hopper/stash.cuh"
#include "hopper/transposer.cuh"
#include "hopper/wgmma.cuh"

namespace fmha::kernels::hopper {

template <Element Type, ForwardTile Tile>
class Forward {
 public:
  using Arguments = std::conditional_t<is_narrow(Type), NarrowParams, Params>;

 private:
  static constexpr bool kNarrow = is_narrow(Type);
  static constexpr int kPaired = kNarrow ? 2 : 1;  // values in a column of Q's and K's tiles
  static constexpr int kDim = Tile.head_dim / kPaired;
  static constexpr int kValueDim = Tile.value_dim;
  static constexpr int kRows = Tile.rows;
  static constexpr int kKeys = Tile.keys;
  static constexpr int kHeld = Tile.held / kPaired;
  static constexpr bool kGeneral = Tile.general != 0;
  static constexpr bool kDropout = Tile.dropout != 0;
  static constexpr int kWarps = kRows / kWarpRows;
  static_assert(kRows == 2 * kGroupRows || kRows == 3 * kGroupRows);
  static_assert(Tile.slots >= 4, "a step holds V while it takes the next Q, K and V");
  static_assert(!kNarrow || (!kGeneral && !kDropout));
  static_assert(!kNarrow || Tile.staged == kValueDim, "the stash lies where O is staged");

  using Queries = SplitFactor<kRows, kDim, kHeld>;
  using HeldTile = SharedTile<kRows, Queries::kBeforeRest>;
  using RestTile = typename Queries::Rest;
  using KeyTile = SharedTile<kKeys, kDim>;
  using ValueTile =
      std::conditional_t<kNarrow, Slabs<kKeys, kValueDim>, SharedTile<kKeys, kValueDim>>;
  using BiasTile = SharedTile<kRows, kGeneral ? kKeys : 0>;
  using OutputTile = SharedTile<kWarpRows, Tile.staged>;
  using Tiles = Feed<Tile.slots,
                     larger(larger(HeldTile::kBytes, BiasTile::kBytes),
                            larger(KeyTile::kBytes, ValueTile::kBytes)),
                     kNarrow && HeldTile::kBytes != 0>;
  using Slot = typename Tiles::Slot;
  using OutputParts = Parts<kWarps, Accumulator<kValueDim>::kCount + 4>;

  static FMHA_DEVICE bool copies_bias(const Params& params) {
    return kGeneral && params.scoring.bias_path == BiasPath::kCopied;
  }

  struct NarrowShared {
    unsigned char strips[kTransposers][kStripBytes];
    typename Stash<kValueDim>::Offsets stashed[kWarps][kWarpRows / 2];
    float output_scales[kWarps];
  };
  struct Nothing {};

 public:
  // All tiles pass through one ring, in the order of their use: Q K0, K1 V0, K2 V1, ... with a
  // block's bias after each pair, and the next tile's Q K0 before this one's last V.
  struct Shared {
    typename Tiles::Storage slots;
    unsigned char rest_and_output[2 * RestTile::kBytes + kWarps * OutputTile::kBytes];
    [[no_unique_address]] std::conditional_t<kNarrow, NarrowShared, Nothing> narrow;
    Queue queue;
    DropoutKey dropout_key;
    Tiles tiles;
    Ring<1> rest_ring;  // whoever has taken one Q is done with the rest of the one before

    FMHA_DEVICE void init() {
      queue.init(kWarps);
      tiles.init(1, kWarps);
      if constexpr (kHeld < kDim) rest_ring.init(1, kWarps);
    }

    FMHA_DEVICE RestTile rest(Queue::Place work) const {
      return {shared_address(rest_and_output) + work.slot() % 2 * RestTile::kBytes};
    }

    FMHA_DEVICE OutputTile output(int warp) const {
      return {shared_address(rest_and_output) + 2 * RestTile::kBytes + warp * OutputTile::kBytes};
    }
  };

 private:
  class Loader {
   public:
    FMHA_DEVICE Loader(const Arguments& params, Shared& shared)
        : params_(params), shared_(shared) {}

    FMHA_DEVICE void run() {
      Origin values{};  // V trails K by one step
      bool values_due = false;
      for (Queue::Place place; shared_.queue.wait(place).job != Job::kEnd; place.next()) {
        const Work& work = shared_.queue[place];
        load_queries(place);
        const int end = work.block + work.steps;
#pragma unroll 1
        for (int block = work.block; block < end; ++block) {
          if (block == end - 1) shared_.queue.ask_for_more();
          load<KeyTile>(params_.k, keys_at(work, block * kKeys));
          if (values_due) load_values(values);
          values = keys_at(work, block * kKeys);
          if constexpr (kNarrow) values.row = work.record + block * (kKeys / kSlabKeys);
          values_due = true;
          if (copies_bias(params_)) {
            Origin bias = queries_at(work, work.head, work.start);
            bias.column = block * kKeys;
            load<BiasTile>(params_.bias, bias);
          }
        }
      }
      if (values_due) load_values(values);
    }

   private:
    template <class Loaded>
    FMHA_DEVICE Slot load(const TensorMap& map, Origin origin, int more_bytes = 0) {
      return shared_.tiles.template load<Loaded>(shared_.slots, cursor_, map, origin, more_bytes);
    }

    // In the copy of an 8-bit V, a row is a slab.
    FMHA_DEVICE void load_values(Origin origin) {
      if constexpr (kNarrow) {
        shared_.tiles.template load<ValueTile>(
            shared_.slots, cursor_,
            params_.values.copy + int64_t{origin.row} * ValueTile::kSlabBytes);
      } else {
        load<ValueTile>(params_.v, origin);
      }
    }

    FMHA_DEVICE void load_queries(Queue::Place place) {
      const Work& work = shared_.queue[place];
      Origin origin = queries_at(work, work.head, work.start);
      const Slot slot = load<HeldTile>(params_.q, origin, RestTile::kBytes);
      if constexpr (kHeld < kDim) {
        shared_.rest_ring.empty({}).wait(~place.slot() & 1);
        origin.column = Queries::kBeforeRest;
        load_tile(shared_.rest(place), params_.q, origin, shared_.tiles.full(slot));
      }
    }

    const Arguments& params_;
    Shared& shared_;
    Slot cursor_;
  };

  class Consumer {
   public:
    FMHA_DEVICE Consumer(const Arguments& params, Shared& shared, int warp)
        : params_(params), shared_(shared), warp_(warp) {
      if constexpr (kNarrow) {
        constexpr float kLeast = 1e-30F;  // 0 would turn a hidden score into NaN
        const float scale = params.scoring.to_log2 * __ldg(params.scales + FMHA_SCALE_Q) *
                            __ldg(params.scales + FMHA_SCALE_K);
        scale_ = bits_float(uniform(static_cast<int>(float_bits(fast_max(scale, kLeast)))));
        const float output_scale =
            __fdividef(__ldg(params.scales + FMHA_SCALE_V), __ldg(params.scales + FMHA_SCALE_O));
        if (elect_one()) shared.narrow.output_scales[warp] = output_scale;
        __syncwarp();
      }
    }

    FMHA_DEVICE void run() {
      take_queries();
      if (!next_.exists()) return;
      Rows rows = next_;
      k_ = shared_.tiles.wait_full(cursor_);
      issue_scores();
      wait_for_scores<0>(rows, rows.keys.first);
      Softmax<Type> softmax;
      softmax.cover(scores_, scale(), top_log2());
      look_ahead(rows.has_one_step());

      while (true) {
        if constexpr (kDropout) draw(rows, rows.keys.first);
        softmax.absorb_covered(scores_, scale(), weights_);
        drop(rows, rows.keys.first);
        const int last = rows.keys.end - 1;
        take_middle_steps(rows, last, softmax);
        if (last > rows.keys.first) take_step<true>(rows, last, softmax);
        if (!next_.exists()) break;

        // The next tile's first scores go with this one's last P V, so the pipeline never drains.
        const Queue::Place finished = rows.place;
        const Slot v = multiply(!rows.has_one_step());
        rows = next_;
        wait_for_scores<1>(rows, rows.keys.first);
        Softmax<Type> begun;
        if constexpr (!kNarrow) begun.cover(scores_, scale());
        end_step(rows.has_one_step(), v);
        store(softmax, finished);
        if constexpr (kNarrow) begun.cover(scores_, scale(), top_log2());  // sooner would spill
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

    FMHA_DEVICE float scale() const { return kNarrow ? scale_ : params_.scoring.to_log2; }

    FMHA_DEVICE float top_log2() const {
      if constexpr (kNarrow) return params_.top_log2;
      return 0;
    }

    FMHA_DEVICE int row_in(const Work& work) const { return work.start + warp_ * kWarpRows; }

    template <class Loaded>
    FMHA_DEVICE Loaded tile(Slot slot) const {
      return Tiles::template tile<Loaded>(shared_.slots, slot);
    }

    FMHA_DEVICE void take_queries() {
      const Queue::Place place = place_.next();
      const Work& work = shared_.queue.wait(place);
      next_ = {place,
               {work.block, work.block + work.steps},
               work.band.interior(row_in(work), kWarpRows, kKeys)};
      if (!next_.exists()) return;
      const Slot slot = shared_.tiles.wait_full(cursor_);
      if constexpr (Queries::kBeforeRest == kHeld && kHeld > 0) {
        queries_.held = read_rows<kHeld>(tile<HeldTile>(slot).from_row(warp_ * kWarpRows));
      } else if constexpr (kHeld > 0) {
        static_assert(Queries::kBeforeRest == 0);
        queries_.held = read_rows<kHeld>(shared_.rest(place).from_row(warp_ * kWarpRows));
      }
      queries_.rest = shared_.rest(place).from_row(warp_ / kGroupWarps * kGroupRows);
      shared_.tiles.release_after_loads(slot);
      if constexpr (kHeld < kDim) shared_.rest_ring.release({});
    }

    FMHA_DEVICE void take_middle_steps(const Rows& rows, int last, Softmax<Type>& softmax) {
      if constexpr (kNarrow) {
        take_narrow_steps(rows, last, softmax);
      } else {
        for (int block = rows.keys.first + 1; block < last; ++block) {
          take_step<false>(rows, block, softmax);
        }
      }
    }

    // All warps of a group must run the same wgmma, so its 64 rows choose the path together.
    FMHA_DEVICE void take_narrow_steps(const Rows& rows, int last, Softmax<Type>& softmax) {
      const Band band = shared_.queue[rows.place].band;
      const int row = shared_.queue[rows.place].start + warp_ / kGroupWarps * kGroupRows;
      int block = rows.keys.first + 1;
      if (row >= band.rows) return pass_by(last - block);
      const Blocks interior = band.interior(row, kGroupRows, kKeys);
      const int first_due = block + params_.stash_steps;
      for (int due = first_due; block < last;) {
        if (block == due) {
          const auto kept = stash();
          if (due > first_due) kept.give_back(output_, softmax.offsets());
          kept.take(output_, softmax.offsets());
          due += params_.stash_steps;
        }
        if (block > rows.keys.first + 1 && interior.contains(block)) {
          block = take_plain_steps(block, smaller(smaller(due, last), interior.end), softmax);
        } else {
          take_step<false>(rows, block++, softmax);
        }
      }
    }

    // Steps with no mask, up to `end` or to one that raises an offset, in a loop with no other
    // branch. Gives the next block.
    FMHA_DEVICE int take_plain_steps(int block, int end, Softmax<Type>& softmax) {
      bool absorbed;
#pragma unroll 1
      do {
        const Slot k = k_;
        const Slot v = multiply(true);
        look_ahead(false);
        wait_for<1>(scores_);
        shared_.tiles.release(k);
        wait_for_output(v);
        absorbed = softmax.try_absorb(scores_, scale(), weights_);
      } while (++block < end && absorbed);
      if (!absorbed) softmax.absorb_raising(scores_, scale(), weights_, output_, top_log2());
      return block;
    }

    // For a warpgroup whose rows are past the end.
    FMHA_DEVICE void pass_by(int steps) {
#pragma unroll 1
      for (; steps > 0; --steps) {
        shared_.tiles.release(k_);
        shared_.tiles.release(v_);
        look_ahead(false);
      }
    }

    FMHA_DEVICE Stash<kValueDim> stash() const {
      const int warp = warp_index() - kGroupWarps;  // anew, so that nothing here is hoisted
      return {shared_.output(warp), shared_.narrow.stashed[warp]};
    }

    // For a block that is not its tile's first.
    template <bool Last>
    FMHA_DEVICE void take_step(const Rows& rows, int block, Softmax<Type>& softmax) {
      const Slot v = multiply(block > rows.keys.first + 1);
      wait_for_scores<1>(rows, block);
      end_step(Last, v);
      if constexpr (kDropout) draw(rows, block);
      if (!softmax.try_absorb(scores_, scale(), weights_)) {
        softmax.absorb_raising(scores_, scale(), weights_, output_, top_log2());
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
      constexpr bool kRoomy = Tile.slots > 5 && (kValueDim < 128 || kNarrow);
      if constexpr (kRoomy) look_ahead(last_step);
      wait_for_output(v);
      if constexpr (!kRoomy) look_ahead(last_step);
    }

    FMHA_DEVICE void issue_scores() {
      issue_product<Type>(scores_, queries_, over_columns(tile<KeyTile>(k_)));
    }

    FMHA_DEVICE void issue_output(bool add) {
      if constexpr (kNarrow) {
        issue_sum<Type>(output_, weights_, tile<ValueTile>(v_), add);
      } else {
        issue_sum<Type>(output_, weights_, over_rows(tile<ValueTile>(v_)), add);
      }
    }

    // Starts the next scores, then P V for the last ones.
    FMHA_DEVICE Slot multiply(bool add) {
      pin(weights_);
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

    FMHA_DEVICE void adjust_scores(const Work& work, int key) {
      const Scoring& scoring = params_.scoring;
      if (scoring.inward != 0) cap(scores_, scoring);
      if (copies_bias(params_)) {
        const Slot slot = shared_.tiles.wait_full(cursor_);
        const auto bias = tile<BiasTile>(slot).from_row(warp_ * kWarpRows);
        add_bias<Type, false>(scores_, scoring,
                              [&](int step) { return matrix_row(bias, lane_index(), step); });
        shared_.tiles.release_after_loads(slot);
      } else {
        add_uncopied_bias<Type, false>(scores_, scoring, work, work.head, row_in(work), key);
      }
    }

    FMHA_DEVICE void draw(const Rows& rows, int block) {
      const Work& work = shared_.queue[rows.place];
      dropped_.draw(params_, shared_.dropout_key, work.sequence, work.head, row_in(work),
                    block * kKeys);
      dropped_.pin();
    }

    FMHA_DEVICE void drop(const Rows& rows, int block) {
      if constexpr (kGeneral) {
        if (!has_dropout(params_)) return;
        draw(rows, block);
      }
      if constexpr (kGeneral || kDropout) dropped_.clear(weights_);
    }

    FMHA_DEVICE void wait_for_output(Slot v) {
      wait_for<0>(output_);
      shared_.tiles.release(v);
    }

    // Each warp sends its own rows, so that none waits for another.
    FMHA_DEVICE void store(const Softmax<Type>& softmax, Queue::Place place) {
      const Work& work = shared_.queue[place];
      const int warp = warp_index() - kGroupWarps;  // anew, so that nothing here is hoisted
      const int first_row = work.start + warp * kWarpRows;
      float lse[2];
      if constexpr (kNarrow) {
        if (work.steps > params_.stash_steps + 2) stash().give_back(output_, softmax.offsets());
        softmax.finish(output_, lse, shared_.narrow.output_scales[warp]);
      } else {
        softmax.finish(output_, lse);
      }
      if (work.parts == 1 || OutputParts(params_.schedule, work, warp).join(output_, lse)) {
        send(queries_at(work, work.head, first_row), shared_.output(warp));
        const int lane = fresh_lane();
        const int row = first_row + lane / 4 + lane % 4 * 8;
        if (params_.lse != nullptr && lane % 4 < 2 && row < work.band.rows) {
          lse_of(params_, work)[row] = lane % 4 == 0 ? lse[0] : lse[1];
        }
      }
      shared_.queue.release(place);
    }

    FMHA_DEVICE void send(Origin at, OutputTile staging) const {
      if constexpr (kNarrow) {
        if (params_.narrow_output != 0) {
          send_rows(params_.o, at, staging, round_to_codes<Type>(output_));
        } else {
          send_rows(params_.o, at, staging, round_to<Element::kBf16>(output_));
        }
      } else {
        send_rows(params_.o, at, staging,
                  round_to<Type>(output_, kGeneral || kDropout ? params_.dropout.rescale : 1));
      }
    }

    const Arguments& params_;
    Shared& shared_;
    int warp_;
    float scale_ = 0;  // for 8-bit inputs
    Queue::Place place_;
    Slot cursor_;
    Slot k_;
    Slot v_;
    Rows next_;  // the rows in `queries_`
    Queries queries_;
    Dropped<kGeneral || kDropout ? kKeys : 64, false> dropped_;
    Accumulator<kKeys> scores_;
    typename Softmax<Type>::template Weights<kKeys> weights_;
    Accumulator<kValueDim> output_{};
  };

 public:
  static constexpr int kThreads = kGroupThreads + kWarps * kLanes;
  static constexpr int kPartBytes = OutputParts::kBytes;

  static FMHA_DEVICE void load(const Arguments& params, Shared& shared) {
    Loader(params, shared).run();
  }

  static FMHA_DEVICE void prefetch(const Params& params, const Work& work) {
    if constexpr (kNarrow) {
      prefetch_tile<kDim>(params.q, queries_at(work, work.head, work.start));
      prefetch_tile<kDim>(params.k, keys_at(work, work.block * kKeys));
    }
  }

  static FMHA_DEVICE void help(const Arguments& params, Shared& shared, int helper) {
    if (elect_one()) prefetch_map(params.o);
    if constexpr (kNarrow) {
      Transposer<kValueDim>(params, shared_address(shared.narrow.strips[helper])).run();
    }
  }

  static FMHA_DEVICE void consume(const Arguments& params, Shared& shared, int warp) {
    Consumer(params, shared, warp).run();
  }
};

}  // namespace fmha::kernels::hopper
