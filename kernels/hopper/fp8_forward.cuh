// Attention forward in 8 bits. docs/internals/hopper.md explains the schedule.
//
// The fp8 wgmma cuts every product off 13 bits below the accumulator's leading one, so a long sum
// loses more and more of its terms: 131,072 ones add up to 16,384. So each block's P V starts from
// zero, and is added to the output in fp32.
#pragma once

#include "hopper/forward_shared.cuh"
#include "hopper/paged_feeder.cuh"
#include "hopper/paged_scales.cuh"
#include "hopper/tracking_softmax.cuh"

namespace fmha::kernels::hopper {

template <Element Type, ForwardTile Tile>
class Fp8Forward {
 public:
  using Shared = ForwardShared<Type, Tile>;

 private:
  static constexpr int kKeys = Tile.keys;
  static_assert(Tile.general == 0 && Tile.dropout == 0);
  static constexpr bool kPaged = Shared::kPaged;
  using Arguments = ForwardParams<Type, Tile>;
  using Slot = typename Shared::Slot;
  using KeySlot = std::conditional_t<kPaged, typename Shared::CodeSlot, Slot>;
  using Output = typename Shared::Output;
  using Probs = typename Softmax<Type>::template Probs<kKeys>;

  // P V is made this many columns at a time, in the registers that the scores have left.
  static constexpr int kChunk = 64;
  static constexpr int kChunks = Tile.value_dim / kChunk;
  static constexpr int kInFlight = smaller(kChunks, 2);
  using Sums = Accumulator<kChunk>[kInFlight];

  // In the place of a step that is due: after a rise the next expects another, and tracks.
  static constexpr int kTracks = -1;

  static constexpr int kFirstBarrier = kSetupBarrier + 1;  // each warpgroup has one

  // Its products and its softmax follow each other, and run under those of the other warpgroups.
  class Consumer {
   public:
    FMHA_DEVICE Consumer(const Arguments& params, Shared& shared, int warp)
        : params_(params), shared_(shared), warp_(warp) {
      if constexpr (!kPaged) {
        set_scale(params.score.scale_log2 * __ldg(params.scales + FMHA_SCALE_Q) *
                  __ldg(params.scales + FMHA_SCALE_K));
        const float output_scale =
            __fdividef(__ldg(params.scales + FMHA_SCALE_V), __ldg(params.scales + FMHA_SCALE_O));
        if (elect_one()) shared.fp8.output_scales[warp] = output_scale;
        __syncwarp();
      }
    }

    FMHA_DEVICE void run() {
      for (Queue::Place place; shared_.queue.wait(place).job != Job::kEnd; place.next()) {
        if constexpr (kPaged) {
          set_scale(params_.score.scale_log2 * product_unit(params_, shared_.queue[place]));
        }
        shared_.take_queries(queries_, cursor_, place, warp_);
        TrackingSoftmax<Type> softmax(scale_);
        Output output{};
        attend(shared_.queue[place], softmax, output);
        store(softmax, output, place);
      }
      wait_for_stores_to_read();
    }

   private:
    FMHA_DEVICE void set_scale(float scale) {
      scale_ = bits_float(uniform(static_cast<int>(float_bits(fast_max(scale, kLeastScale)))));
    }

    // A warpgroup passes by the blocks that none of its rows sees.
    FMHA_DEVICE void attend(const Work& work, TrackingSoftmax<Type>& softmax, Output& output) {
      const int group_row = work.start + warp_ / kGroupWarps * kGroupRows;
      const typename Shared::TileRows rows(params_, work);
      const Blocks seen =
          group_row < rows.count() ? rows.reached(group_row, kGroupRows, kKeys) : Blocks{};
      const int end = uniform(smaller(seen.end, work.block + work.steps));
      const int first = uniform(larger(seen.first, work.block));
      if (first >= end) return pass_by(work.steps);
      pass_by(first - work.block);

      const Blocks interior = rows.interior(row_in(work), kKeys);
      const Blocks unmasked{uniform(interior.first - first), uniform(interior.end - first)};
      const int steps = end - first;
      const int covered = uniform(covered_steps(rows, group_row, first));
      int due = 0;  // the step before which the softmax is levelled next
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        const KeySlot k = wait_for_keys();
        const Slot v = cursor_.next();
        RowFactors late;  // the offsets' moves, which reach the output as P V is added
        Probs probs;
        Sums sums;
        typename TrackingSoftmax<Type>::Block block;
        // A block that is not sound in some lane is taken again by the whole warpgroup.
#pragma unroll 1
        for (bool covers = step < covered;; covers = true) {
          Accumulator<kKeys> scores;
          issue_product<Type>(scores, queries_, over_columns(keys_in(k)));
          // All that can runs under that product, since the step is one chain of waits.
          const WeightRange& range = params_.weights;
          const float least_sum = static_cast<float>(step * kKeys) * range.mean_weight;
          if (covers ? step > 0 : step == due) {
            softmax.level(fast_inverse(least_sum), late);
            due = 2 * step;
          }
          shared_.tiles.wait_at(v);
          wait_for<0>(scores);
          if (!unmasked.contains(step))
            rows.mask(scores, afresh(row_in(work)), (first + step) * kKeys);
          if (covers) {
            softmax.absorb_raising(scores, probs, late, range.top_log2);
            block = {};
          } else if (due == kTracks) {
            block = softmax.track(scores, probs, late, range.top_log2, least_sum);
            due = 2 * step;
          } else {
            block = softmax.absorb(scores, probs, late, range.top_log2);
          }
          const bool is_sound = start_values(probs, v, sums, block.is_sound);
          constexpr bool kWaitsFirst = kChunks == kInFlight;  // which spares a taken branch
          if constexpr (kWaitsFirst) wait_for<0>(sums[0], sums[kInFlight - 1]);
          if (is_sound) break;
          if constexpr (!kWaitsFirst) wait_for<0>(sums[0], sums[kInFlight - 1]);
        }
        softmax.accept(block);
        if (block.rose) due = kTracks;
        key_ring().release(k);
        add_values(probs, v, sums, late, output);
      }
      pass_by(work.block + work.steps - end);
    }

    // How many steps take their maximum first: until each row has seen a key, or all of them where
    // -range_p asks for a larger weight than a lane's sum ensures.
    FMHA_DEVICE int covered_steps(const typename Shared::TileRows& rows, int group_row,
                                  int first) const {
      constexpr float kLaneKeys = kKeys / 4.0F;
      if (params_.weights.mean_weight * kLaneKeys > largest_of(Type) / 2) return kMaxLength;
      const int last_row = smaller(group_row + kGroupRows, rows.count()) - 1;
      return larger(rows.reached(last_row, 1, kKeys).first - first, 0) + 1;
    }

    FMHA_DEVICE int row_in(const Work& work) const { return work.start + warp_ * kWarpRows; }

    // Keys from pages stay where they land.
    FMHA_DEVICE const auto& key_ring() const {
      if constexpr (kPaged)
        return shared_.code_rings[0];
      else
        return shared_.tiles;
    }

    FMHA_DEVICE KeySlot wait_for_keys() {
      if constexpr (kPaged)
        return key_ring().wait_full(key_cursor_);
      else
        return key_ring().wait_full(cursor_);
    }

    FMHA_DEVICE auto keys_in(KeySlot slot) const {
      if constexpr (kPaged) {
        see_copied_keys(params_);
        return shared_.codes_at(0, slot);
      } else
        return shared_.template tile<typename Shared::KeyTile>(slot);
    }

    FMHA_DEVICE void pass_by(int steps) {
#pragma unroll 1
      for (steps = uniform(steps); steps > 0; --steps) {
        key_ring().release(wait_for_keys());
        shared_.tiles.release(shared_.tiles.wait_full(cursor_));
      }
    }

    // Starts P V, and meanwhile finds out whether the whole warpgroup `is_sound`.
    FMHA_DEVICE bool start_values(Probs& probs, Slot v, Sums& sums, bool is_sound) const {
      const auto values = shared_.template tile<typename Shared::ValueTile>(v);
      pin(probs);
      // Last keys first: a model's heaviest are its first, and would cut short all that follow.
#pragma unroll
      for (int chunk = 0; chunk < kInFlight; ++chunk) {
        issue_product<Type, Order::kBackwards>(sums[chunk], probs,
                                               values.from_column(chunk * kChunk));
        if (chunk == 0)
          is_sound = all_at<kGroupThreads>(kFirstBarrier + warp_ / kGroupWarps, is_sound);
      }
      return all_lanes(is_sound);  // or ptxas would take the loop for divergent
    }

    FMHA_DEVICE void add_values(Probs& probs, Slot v, Sums& sums, RowFactors late,
                                Output& output) const {
      const auto values = shared_.template tile<typename Shared::ValueTile>(v);
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        Accumulator<kChunk>& sum = sums[chunk % kInFlight];
        if (chunk + 1 < kChunks) {
          wait_for<kInFlight - 1>(sum);
        } else {
          wait_for<0>(sum);
        }
#pragma unroll
        for (int i = 0; i < sum.kCount; ++i) {
          float& own = output[chunk * sum.kCount + i];
          own = fused(own, late.of_halves[sum.half_of(i)], sum[i]);
        }
        if (chunk + kInFlight >= kChunks) continue;
        // If ptxas knew that it adds nothing, it would start this sooner, in other registers.
        const bool never = params_.heads < 0;
        pin(output);
        issue_steps<Type, false, Order::kBackwards>(
            sum, probs, values.from_column((chunk + kInFlight) * kChunk), never);
      }
      shared_.tiles.release(v);
    }

    FMHA_DEVICE void store(const Softmax<Type>& softmax, Output& output, Queue::Place place) const {
      const RowSinks sinks = shared_.sinks(params_, place, warp_);
      Lse lse[2];
      if constexpr (kPaged) {
        softmax.finish(output, lse, output_unit(params_, shared_.queue[place]), sinks);
        shared_.store_packed(params_, place, output, lse,
                             is_fp8(params_.output_type) ? Type : Element::kBf16);
      } else {
        softmax.finish(output, lse, shared_.fp8.output_scales[warp_], sinks);
        shared_.store(params_, place, output, lse, [&](auto send) {
          if (params_.fp8_output != 0) {
            send(round_to_codes<Type>(output));
          } else {
            send(round_to<Element::kBf16>(output));
          }
        });
      }
    }

    const Arguments& params_;
    Shared& shared_;
    int warp_;
    float scale_;
    KeySlot key_cursor_;  // only with pages
    Slot cursor_;
    typename Shared::Queries queries_;
  };

 public:
  static constexpr int kThreads = kGroupThreads + Shared::kWarps * kLanes;
  static constexpr int kPartialBytes = Shared::OutputSplits::kBytes;

  static FMHA_DEVICE void load(const Arguments& params, Shared& shared) {
    if constexpr (!kPaged) ForwardLoader<Type, Tile>(params, shared).run();
  }

  static FMHA_DEVICE void help(const Arguments& params, Shared& shared, int helper) {
    if constexpr (kPaged) {
      feed_from_pages<Type, Tile>(params, shared, helper);
    } else {
      if (elect_one()) prefetch_map(params.o);
      Transposer<Tile.value_dim>(params, shared_address(shared.fp8.strips[helper])).run();
    }
  }

  static FMHA_DEVICE void consume(const Arguments& params, Shared& shared, int warp) {
    Consumer(params, shared, warp).run();
  }
};

}  // namespace fmha::kernels::hopper
