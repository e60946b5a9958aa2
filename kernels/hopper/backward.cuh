// Attention backward in one pass. docs/internals/hopper.md explains the schedule.
#pragma once

#include "hopper/backward_ends.cuh"
#include "hopper/backward_helpers.cuh"
#include "hopper/scoring.cuh"
#include "hopper/wgmma.cuh"
#include "variant/dropout_by_shuffle.cuh"

namespace fmha::kernels::hopper {

template <Element Type, BackwardTile Tile>
class Backward {
 public:
  using Shared = BackwardShared<Tile>;

 private:
  static constexpr int kDim = Tile.head_dim;
  static constexpr int kRows = Tile.rows;
  static constexpr bool kDropout = Tile.dropout != 0;
  static constexpr bool kMasked = Tile.masked != 0;
  static constexpr bool kPatches = takes_patches(Tile);
  static constexpr bool kPasses = kMasked && kRows == kGroupRows;  // else pass_step spills
  using Ends = BackwardEnds<Type, Tile, Shared>;
  // dP starts from -delta, which then needs no registers beside it. A dropped score needs its delta
  // alone, and with 128 rows ptxas spills.
  static constexpr bool kLateDelta = kDropout || kRows > kGroupRows;
  using RowTile = typename Shared::RowTile;
  using RowStage = typename Shared::RowStage;

  // A warpgroup that owns 64 keys. Its scores are transposed, keys by rows, so that P and dS are
  // already where the products for dV and dK want them. dQ sums over the keys of both consumers, so
  // dS also goes through shared memory, and dQ trails by a step so that neither waits for it.
  class Consumer {
   public:
    FMHA_DEVICE Consumer(const BackwardParams& params, Shared& shared, unsigned warp)
        : params_(params),
          shared_(shared),
          group_(static_cast<int>(warp / kGroupWarps)),
          warp_(static_cast<int>(warp % kGroupWarps)),
          quarter_(fresh_lane() & 3) {}

    FMHA_DEVICE void run() {
      take_jobs(
          shared_.queue, [&](const Work& work) __attribute__((always_inline)) { take_tile(work); },
          [&] { return ends(); });
    }

   private:
    FMHA_DEVICE int key_in(const Work& work) const {
      return work.start + group_ * kGroupRows + warp_ * kWarpRows;
    }

    FMHA_DEVICE void take_tile(const Work& work) {
      const Blocks unmasked = unmasked_rows<kMasked>(params_.list, work, key_in(work), kRows);
      if constexpr (kMasked) look_at<true>(work, work.steps - 1);
      shared_.row_ring.wait_at(rows_);
      start_from(read_statistics());
      shared_.v_ring.wait_at(keys_);
      shared_.k_ring.wait_at(keys_);

      // Registers are too few for a Sweep, so steps count down to 0, and only the rare ones that
      // need their place work it out.
      const int heads = params_.swept_heads;
      const int steps = uniform(work.steps);
      const Blocks whole = steps_left_at(unmasked, work, steps, heads);
      take_step<true>(work, steps - 1, whole);
      for (int left = steps - 2; left >= 0; --left) {
        if (kPasses && is_idle_) {
          pass_step(work, left, whole);
        } else {
          take_step<false>(work, left, whole);
        }
      }
      rows_.next();
      finish_tile(work);
    }

    // Of the step after which `left` remain.
    FMHA_DEVICE Cell corner_of(const Work& work, int left) const {
      const Sweep at(work, left + 1, params_.swept_heads);
      return {work.head + at.head, block_at<kMasked>(params_.list, work, at.block) * kRows,
              key_in(work)};
    }

    // Far rows are dealt with beside the mask.
    template <bool First>
    FMHA_DEVICE void look_at(const Work& work, int left) {
      const Sweep at(work, left + 1, params_.swept_heads);
      const schedule::Halves halves{
          static_cast<uint8_t>(uniform(params_.list.halves(work, at.block).bits))};
      is_idle_ = !First && kPasses && halves.is_empty(group_);
      sight_ = Sight::of<kRows, kPatches>(
          params_, work, is_idle_ || (halves.is_full(group_) && work.far == 0),
          [&] { return coordinates_of<true>(work, corner_of(work, left)); });
    }

    template <bool First>
    FMHA_DEVICE void take_step(const Work& work, int left, Blocks whole) {
      const bool masked = !whole.contains(left);
      const RowStage rows = rows_;
      const RowTile q = shared_.q_at(rows);
      const RowTile d_o = shared_.d_o_at(rows);
      const bool last = left == 0;

      if constexpr (!kLateDelta) pin(dp_);
      issue_sum<Type>(p_, over_columns(shared_.k_at(keys_).from_row(group_ * kGroupRows)),
                      over_columns(q));
      const auto v = over_columns(shared_.v_at(keys_).from_row(group_ * kGroupRows));
      if constexpr (kLateDelta) {
        issue_product<Type>(dp_, v, over_columns(d_o));
      } else {
        issue_sum<Type>(dp_, v, over_columns(d_o));
      }
      wait_for<1>(p_);
      const HopperScorer<Type, Tile> scorer{params_.score};
      const auto locate = [&] { return coordinates_of<true>(work, corner_of(work, left)); };
      if constexpr (Tile.bias != 0) {
        scorer.adjust(p_, locate, Shared::copies_bias(params_), [&](auto visit) {
          const auto bias = shared_.bias_at(rows).panel(group_);
          read_bias_tile<Type, true, kRows>(
              visit, [&](int step) { return matrix_column(bias, warp_, lane_index(), step); });
        });
      }
      const float hidden = Tile.bias != 0 ? -kInfinity : params_.hidden_score;
      if (kMasked ? !sight_.is_full : masked) {
        if (uniform(work.far) != 0) {
          const Cell at = corner_of(work, left);
          renormalise_rows<true, kPatches>(p_, params_, scorer.to_natural(), work, at.head,
                                           at.query);
        }
        if constexpr (kMasked) {
          hide(p_, sight_.visible, hidden);
        } else {
          const Cell at = corner_of(work, left);
          hide(p_, work.band.transposed(), at.key, at.query, hidden);
        }
      }
      DropMask<kRows, true> dropped;
      if constexpr (kDropout) {
        dropped.draw(params_.dropout, shared_.dropout_key, locate());
        dropped.pin();
      }
#pragma unroll
      for (int i = 0; i < p_.kCount; ++i) p_[i] = fast_exp2(p_[i] * scorer.to_log2());
      pin(p_);
      // Besides its own job, this wait stops ptxas from lifting the next above the exponentials.
      const Cursor<2> old_ds{ds_cursor_.count - 1};
      if constexpr (!First) shared_.ds_ring.wait_at(old_ds);

      // Any sooner, their registers would make ptxas put off the exponentials.
      const ColumnValues<kRows> deltas(shared_.statistics[rows.slot()].deltas, quarter_);
      wait_for<0>(dp_);
      Fragment<kRows> probs = round_to<Type>(p_);
      if constexpr (kDropout) dropped.clear(probs);
      shared_.v_ring.empty(keys_).arrive_for_warp_if(last);
#pragma unroll
      for (int i = 0; i < dp_.kCount; ++i) {
        if constexpr (kLateDelta) dp_[i] = dropped[i] ? deltas[i] : dp_[i] + deltas[i];
        dp_[i] *= p_[i];
      }
      Fragment<kRows> ds = round_to<Type>(dp_);
      const Cursor<2> new_ds = ds_cursor_.next();
      write_transposed(shared_.ds_at(new_ds).panel(group_), warp_, lane_index(), ds);
      pin(probs);
      pin(ds);

      // Products with both factors in shared memory leave no bandwidth for loads and stores, so
      // these wait for dV and dK, which take one factor from registers.
      DqPiece dq;
      const Ring<1>& outbox = shared_.outbox_ring[group_];
      if constexpr (!First) {
        issue_dq(dq, old_ds);
        outbox.wait_empty(outbox_cursor_);
      }
      issue_gradient<First>(dv_, probs, d_o);
      issue_gradient<First>(dk_, ds, q);
      if constexpr (!First) {
        wait_for<2>(dq);
        write_piece(shared_.outbox[group_], thread_index(), dq);
      }
      end_step<First>(work, left, whole, new_ds);
    }

    // Where the mask hides all the warpgroup's keys, it has only its piece of dQ to make.
    FMHA_DEVICE void pass_step(const Work& work, int left, Blocks whole) {
      const Cursor<2> old_ds{ds_cursor_.count - 1};
      shared_.ds_ring.wait_at(old_ds);
      shared_.v_ring.empty(keys_).arrive_for_warp_if(left == 0);
      const Cursor<2> new_ds = ds_cursor_.next();
      write_transposed(shared_.ds_at(new_ds).panel(group_), warp_, lane_index(), Fragment<kRows>{});
      DqPiece dq;
      issue_dq(dq, old_ds);
      shared_.outbox_ring[group_].wait_empty(outbox_cursor_);
      wait_for<0>(dq);
      write_piece(shared_.outbox[group_], thread_index(), dq);
      end_step<false>(work, left, whole, new_ds);
    }

    template <bool First>
    FMHA_DEVICE void end_step(const Work& work, int left, Blocks whole, Cursor<2> new_ds) {
      const RowStage rows = rows_;
      const bool last = left == 0;
      // After the last step nothing comes, and the statistics read here go unused. All this comes
      // before the fence, which waits for the products.
      sight_ = {{}, true};
      is_idle_ = false;
      if (!last) {
        if (kMasked && !whole.contains(left - 1)) look_at<false>(work, left - 1);
        rows_.next();
        shared_.row_ring.wait_at(rows_);
      }
      const Starts starts = read_statistics();
      fence_async_proxy();
      __syncwarp();
      shared_.ds_ring.full(new_ds).arrive_for_warp();
      if constexpr (!First) shared_.outbox_ring[group_].full({}).arrive_for_warp();
      shared_.row_ring.empty(rows).arrive();
      wait_for<0>(dv_, dk_);
      shared_.row_ring.release(rows);
      start_from(starts);
    }

    FMHA_DEVICE void finish_tile(const Work& work) {
      DqPiece dq;
      const Cursor<2> last_ds{ds_cursor_.count - 1};
      shared_.ds_ring.wait_at(last_ds);
      issue_dq(dq, last_ds);
      wait_for<0>(dq);
      shared_.k_ring.release(keys_.next());
      ends().finish_tile(work, dq, dk_, dv_);
    }

    FMHA_DEVICE Ends ends() { return {params_, shared_, outbox_cursor_}; }

    template <bool First>
    FMHA_DEVICE void issue_gradient(Accumulator<kDim>& sum, Fragment<kRows>& left, RowTile right) {
      if constexpr (First) {
        issue_product<Type>(sum, left, over_rows(right));
      } else {
        issue_sum<Type>(sum, left, over_rows(right), true);
      }
    }

    FMHA_DEVICE void issue_dq(DqPiece& dq, Cursor<2> ds) const {
      issue_product<Type>(dq, over_rows(shared_.k_at(keys_).panel(Shared::panel_of(group_))),
                          over_columns(shared_.ds_at(ds).from_row(Shared::row_of(group_))));
    }

    struct Starts {
      ColumnValues<kRows> offsets;
      ColumnValues<kRows> deltas;
    };

    FMHA_DEVICE Starts read_statistics() const {
      const auto& record = shared_.statistics[rows_.slot()];
      return {{record.offsets, quarter_}, {record.deltas, quarter_}};
    }

    FMHA_DEVICE void start_from(const Starts& starts) {
#pragma unroll
      for (int i = 0; i < p_.kCount; ++i) {
        p_[i] = starts.offsets[i];
        if constexpr (!kLateDelta) dp_[i] = starts.deltas[i];
      }
    }

    const BackwardParams& params_;
    Shared& shared_;
    int group_;
    int warp_;  // within the group
    int quarter_;
    typename Shared::KeyStage keys_;
    RowStage rows_;
    Cursor<2> ds_cursor_;
    Cursor<1> outbox_cursor_;
    Sight sight_{};  // these two of the next step
    bool is_idle_ = false;
    Accumulator<kRows> p_;  // between steps, these two hold what the next products start from
    Accumulator<kRows> dp_;
    Accumulator<kDim> dk_;
    Accumulator<kDim> dv_;
  };

 public:
  static constexpr int kThreads = kGroupThreads + Shared::kWarps * kLanes;
  static constexpr int kPartialBytes = Ends::GradientSplits::kBytes;

  static FMHA_DEVICE void load(const BackwardParams& params, Shared& shared) {
    BackwardLoader<Type, Tile>(params, shared).run();
  }

  static FMHA_DEVICE void help(const BackwardParams& params, Shared& shared, int helper) {
    Courier<Type, Tile, Shared>(params, shared, helper).run();
  }

  static FMHA_DEVICE void consume(const BackwardParams& params, Shared& shared, int warp) {
    Consumer(params, shared, warp).run();
  }
};

}  // namespace fmha::kernels::hopper
