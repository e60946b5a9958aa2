// The second pass of the two-pass backward: dK and dV. See docs/internals/hopper.md.
#pragma once

#include "hopper/query_pass.cuh"

namespace fmha::kernels::hopper {

// Both warpgroups own the same 64 keys, since one cannot hold both gradients of a large head. The
// first makes P and dV. The second makes dP, takes P through shared memory, and makes dK.
template <Element Type, TwoPassTile Tile>
class KeyPass {
  static constexpr int kDim = Tile.head_dim;
  static constexpr int kValueDim = Tile.value_dim;
  static constexpr int kRows = Tile.rows;
  static constexpr int kKeys = kGroupRows;
  static constexpr int kStages = Tile.key_stages;
  static constexpr int kRowStages = Tile.row_stages;
  static constexpr bool kGeneral = Tile.general != 0;
  static constexpr bool kMasked = Tile.masked != 0;
  static_assert(kRowStages >= 2);

  using OwnTile = SharedTile<kKeys, larger(kDim, kValueDim)>;
  using QueryTile = SharedTile<kRows, kDim>;
  using GradientTile = SharedTile<kRows, kValueDim>;
  using BiasTile = SharedTile<kRows, kKeys>;
  using Own = Pipeline<kStages, OwnTile::kBytes>;
  using Queries = Pipeline<kRowStages, QueryTile::kBytes>;
  using Gradients = Pipeline<kRowStages, GradientTile::kBytes>;
  using Biases = Pipeline<2, kGeneral ? BiasTile::kBytes : 16>;
  using RowStage = Cursor<kRowStages>;
  using Statistics = RowValues<kRows>;

  static FMHA_DEVICE bool copies_bias(const Params& params) {
    return kGeneral && params.copies_bias != 0;
  }

 public:
  struct Tiles {
    typename Own::Storage own[2];  // K, V. A warpgroup's gradient leaves through its own
    typename Queries::Storage q;
    typename Gradients::Storage d_o;
    typename Biases::Storage bias;
    uint4 probs[2][kRows / 16][kGroupThreads];  // P as dS needs it; negative where dropped
    Statistics offsets[kRowStages];             // come with Q
    Statistics deltas[kRowStages];              // come with dO
  };

  struct Barriers {
    Own own[2];
    Queries q;
    Gradients d_o;
    Biases bias;
    Ring<2> probs;

    // Each lane that has read statistics, and each warp of the other group.
    static constexpr int kRowReaders = kGroupThreads + kGroupWarps;

    FMHA_DEVICE void init() {
      for (Own& one : own) one.init(1, kGroupWarps);
      q.init(1, kRowReaders);
      d_o.init(1, kRowReaders);
      bias.init(1, kGroupWarps);
      probs.init(kGroupThreads, kGroupThreads);
    }
  };

  class Loader {
   public:
    FMHA_DEVICE Loader(const BackwardParams& params, Tiles& tiles, Barriers& barriers)
        : params_(params), tiles_(tiles), barriers_(barriers) {}

    FMHA_DEVICE void run(Queue& queue, Queue::Place& place) {
      for (; queue.wait(place).job == Job::kKeys; place.next()) {
        const Work& work = queue[place];
        if (kStages == 1) prefetch_keys<kDim, kValueDim>(params_, work);
        queue.for_row_blocks<kRows, kMasked>(
            params_, work, [&](Origin rows, bool is_first, int record) {
              load_rows(work, rows, Record<kRows>::in(params_, record));
              if (is_first) load_keys(keys_at(work, work.start));
            });
      }
    }

   private:
    FMHA_DEVICE void load_rows(const Work& work, Origin rows, const Record<kRows>& record) {
      constexpr int kBytes = sizeof(Statistics);
      RowStage same = cursor_;
      const RowStage at = barriers_.q.template load<QueryTile, kTwoPassBox>(
          tiles_.q, same, params_.q, rows, kBytes);
      load_bytes(shared_address(&tiles_.offsets[at.slot()]), &record.offsets, kBytes,
                 barriers_.q.full(at));
      if constexpr (kGeneral) {
        if (copies_bias(params_)) {
          Origin bias = rows;
          bias.column = work.start;
          barriers_.bias.template load<BiasTile, kTwoPassBox>(tiles_.bias, bias_cursor_,
                                                              params_.bias, bias);
        }
      }
      barriers_.d_o.template load<GradientTile, kTwoPassBox>(tiles_.d_o, cursor_, params_.d_o, rows,
                                                             kBytes);
      load_bytes(shared_address(&tiles_.deltas[at.slot()]), &record.deltas, kBytes,
                 barriers_.d_o.full(at));
    }

    FMHA_DEVICE void load_keys(Origin keys) {
      Cursor<kStages> same = own_cursor_;
      barriers_.own[0].template load<SharedTile<kKeys, kDim>>(tiles_.own[0], same, params_.k, keys);
      barriers_.own[1].template load<SharedTile<kKeys, kValueDim>>(tiles_.own[1], own_cursor_,
                                                                   params_.v, keys);
    }

    const BackwardParams& params_;
    Tiles& tiles_;
    Barriers& barriers_;
    Cursor<kStages> own_cursor_;
    RowStage cursor_;
    Cursor<2> bias_cursor_;
  };

  // Group 0 multiplies K by Q, and the result by dO. Group 1 does the same with V, dO and Q.
  template <int Group>
  class Consumer {
    static constexpr int kDepth = Group == 0 ? kDim : kValueDim;
    static constexpr int kWidth = Group == 0 ? kValueDim : kDim;

   public:
    FMHA_DEVICE Consumer(const BackwardParams& params, Tiles& tiles, Barriers& barriers,
                         const DropoutKey& dropout_key, int warp)
        : params_(params),
          tiles_(tiles),
          barriers_(barriers),
          dropout_key_(dropout_key),
          warp_(warp) {}

    FMHA_DEVICE void run(const Queue& queue, Queue::Place& place) {
      for (; queue.wait(place).job == Job::kKeys; queue.release(place.next())) {
        take_tile(queue[place]);
      }
    }

   private:
    static FMHA_DEVICE Turns turns() { return Turns(Group); }
    FMHA_DEVICE HopperScorer<Type, Tile> scorer() const { return {params_.score}; }
    FMHA_DEVICE int key_in(const Work& work) const { return work.start + warp_ * kWarpRows; }

    // 0 is Q, and 1 is dO.
    template <int Which>
    FMHA_DEVICE const Ring<kRowStages>& ring() const {
      if constexpr (Which == 0) return barriers_.q;
      return barriers_.d_o;
    }

    template <int Which>
    FMHA_DEVICE auto wait_for_rows(RowStage at) const {
      ring<Which>().wait_at(at);
      if constexpr (Which == 0) {
        return Queries::template tile<QueryTile>(tiles_.q, at);
      } else {
        return Gradients::template tile<GradientTile>(tiles_.d_o, at);
      }
    }

    // P times the score's derivative would underflow fp16 long before dS does, so it is passed on
    // larger.
    static constexpr float kLift = Type == Element::kFp16 ? 4096 : 1;

    FMHA_DEVICE void take_tile(const Work& work) {
      const Blocks unmasked = unmasked_rows<kMasked>(params_.list, work, key_in(work), kRows);
      const auto stage = barriers_.own[Group].wait_full(own_cursor_);
      const auto own = Own::template tile<OwnTile>(tiles_.own[Group], stage);
      own_.take(own, warp_);

      Accumulator<kWidth> sums{};
      Sweep sweep(work);
      take_step<true>(work, sweep, !unmasked.contains(sweep.block), sums);
      while (sweep.advance(params_.swept_heads)) {
        take_step<false>(work, sweep, !unmasked.contains(sweep.block), sums);
      }
      turns().take();
      issue_gradient(sums);
      turns().pass();
      wait_for<0>(sums);
      ring<1 - Group>().release(rows_);
      if constexpr (Group == 1) flag_overflow<Type>(params_, sums[0] + sums[2]);

      if (work.splits == 1 ||
          TwoPassSplits<Type, Tile>(params_.list, work, Group * kGroupWarps + warp_)
              .combine(sums)) {
        const float factor = Group == 0 ? params_.dropout.rescale : params_.gradient_scale;
        send_rows(Group == 0 ? params_.dv : params_.dk, keys_at(work, key_in(work)),
                  own.from_row(warp_ * kWarpRows), round_to<Type>(sums, factor));
      }
      wait_for_stores_to_read();
      __syncwarp();
      barriers_.own[Group].release(stage);
    }

    FMHA_DEVICE void issue_gradient(Accumulator<kWidth>& sums) {
      issue_sum<Type>(sums, left_, over_rows(wait_for_rows<1 - Group>(rows_)), true);
    }

    template <bool First>
    FMHA_DEVICE void take_step(const Work& work, const Sweep& sweep, bool masked,
                               Accumulator<kWidth>& sums) {
      turns().take();
      if constexpr (!First) issue_gradient(sums);
      const RowStage before = rows_;
      rows_ = cursor_.next();
      Accumulator<kRows> product;
      issue_product<Type>(product, own_, over_columns(wait_for_rows<Group>(rows_)));
      turns().pass();
      if constexpr (!First) {
        wait_for<1>(sums);
        ring<1 - Group>().release(before);
      }
      if constexpr (Group == 0) {
        weigh(work, sweep, masked, product);
      } else {
        differentiate(product);
      }
    }

    // Waits for the product, which frees the rows that it read.
    FMHA_DEVICE ColumnValues<kRows> finish_product(Accumulator<kRows>& product) const {
      const ColumnValues<kRows> values((Group == 0 ? tiles_.offsets : tiles_.deltas)[rows_.slot()],
                                       lane_index() % 4);
      wait_for<0>(product);
      fence_async_proxy();
      ring<Group>().empty(rows_).arrive();
      return values;
    }

    FMHA_DEVICE void weigh(const Work& work, const Sweep& sweep, bool masked,
                           Accumulator<kRows>& p) {
      const int row = block_at<kMasked>(params_.list, work, sweep.block) * kRows;
      const auto locate = [&] {
        return coordinates_of<true>(work, {work.head + sweep.head, row, key_in(work)});
      };
      Sight sight{{}, true};
      if (kMasked && masked) {
        sight = Sight::of<kRows>(
            params_, work, params_.list.listed(work)[sweep.block].is_full && work.far == 0, locate);
        masked = !sight.is_full;
      }
      const bool drops = kGeneral && params_.dropout.is_on();
      DropMask<kRows, true> dropped;
      if (drops) dropped.draw(params_.dropout, dropout_key_, locate());
      const ColumnValues<kRows> offsets = finish_product(p);

      const auto derivative =
          scorer().adjust(p, locate, copies_bias(params_), [&](auto visit) { read_bias(visit); });
      if (masked) {
        if (uniform(work.far) != 0) {
          renormalise_rows<true>(p, params_, scorer().to_natural(), work, work.head + sweep.head,
                                 row);
        }
        if constexpr (kMasked) {
          sight.apply(p);
        } else {
          hide(p, work.band.transposed(), key_in(work), row, -kInfinity);
        }
      }
#pragma unroll
      for (int i = 0; i < p.kCount; ++i)
        p[i] = fast_exp2(fused(p[i], scorer().to_log2(), offsets[i]));
      left_ = round_to<Type>(p);

      Fragment<kRows> passed = left_;
      if (scorer().has_derivative()) {
        scorer().chain(derivative, p);
        passed = round_to<Type>(p, kLift);
      }
      if (drops) {
        dropped.clear(left_);
#pragma unroll
        for (int i = 0; i < passed.kCount; ++i) passed.pairs[i] |= dropped.halves(i) & 0x80008000;
      }
      const Cursor<2> at = barriers_.probs.wait_empty(probs_cursor_);
#pragma unroll
      for (int i = 0; i < passed.kCount; i += 4) {
        const uint32_t* pairs = &passed.pairs[i];
        probs(at, i) = {pairs[0], pairs[1], pairs[2], pairs[3]};
      }
      barriers_.probs.full(at).arrive();
    }

    template <class Visit>
    FMHA_DEVICE void read_bias(Visit visit) {
      const Cursor<2> at = barriers_.bias.wait_full(bias_cursor_);
      const auto bias = Biases::template tile<BiasTile>(tiles_.bias, at);
      read_bias_tile<Type, true, kRows>(
          visit, [&](int step) { return matrix_column(bias, warp_, lane_index(), step); });
      barriers_.bias.release_after_loads(at);
    }

    FMHA_DEVICE void differentiate(Accumulator<kRows>& dp) {
      const ColumnValues<kRows> deltas = finish_product(dp);
      const float lower = scorer().has_derivative() ? 1 / kLift : 1;
      const Cursor<2> at = barriers_.probs.wait_full(probs_cursor_);
#pragma unroll
      for (int i = 0; i < left_.kCount; i += 4) {
        const uint4 four = probs(at, i);
        const uint32_t pairs[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          const float p = unpack<Type>(pairs[j / 2])[j % 2];
          float& value = dp[2 * i + j];
          if (kGeneral && __float_as_int(p) < 0) value = 0;
          value = (kGeneral ? fabsf(p) * lower : p) * (value + deltas[2 * i + j]);
        }
      }
      left_ = round_to<Type>(dp);
      pin(left_);
      barriers_.probs.empty(at).arrive();
    }

    FMHA_DEVICE uint4& probs(Cursor<2> at, int pair) const {
      return tiles_.probs[at.slot()][pair / 4][thread_index() % kGroupThreads];
    }

    const BackwardParams& params_;
    Tiles& tiles_;
    Barriers& barriers_;
    const DropoutKey& dropout_key_;
    int warp_;  // within the group
    Cursor<kStages> own_cursor_;
    RowStage cursor_;
    RowStage rows_;
    Cursor<2> bias_cursor_;
    Cursor<2> probs_cursor_;
    SplitFactor<kKeys, kDepth, smaller(Tile.key_held, kDepth)> own_;
    Fragment<kRows> left_;  // P or dS
  };
};

}  // namespace fmha::kernels::hopper
