// Attention forward. docs/kernels.md explains the schedule.
#pragma once

#include "common/softmax.cuh"
#include "hopper/schedule.cuh"
#include "hopper/tma.cuh"
#include "hopper/wgmma.cuh"

namespace fmha::kernels::hopper {

template <Element Type, ForwardTile Tile>
class Forward {
  static constexpr int kDim = Tile.head_dim;
  static constexpr int kRows = Tile.rows;
  static constexpr int kKeys = Tile.keys;
  static constexpr int kSlots = Tile.slots;
  static constexpr int kConsumers = kRows / kGroupRows;
  static_assert(kConsumers == 2 || kConsumers == 3);
  static_assert(kSlots >= 3, "a step holds K and V while the next Q waits");

  using QueryTile = SharedTile<kRows, kDim>;
  using KeyTile = SharedTile<kKeys, kDim>;
  using OutputTile = SharedTile<kWarpRows, kDim>;
  using Slot = Cursor<kSlots>;
  static constexpr int kSlotBytes = kRows > kKeys ? QueryTile::kBytes : KeyTile::kBytes;

  // One tile of queries. No key blocks means that no work is left.
  struct Work {
    Origin origin;
    Blocks keys;
  };

  // Q, K and V pass through one ring, in the order of their use: Q K0, K1 V0, K2 V1, ... and the
  // next tile's Q K0 before this one's last V.
  struct Shared {
    unsigned char slots[kSlots][kSlotBytes];
    unsigned char output[kConsumers * kGroupWarps][OutputTile::kBytes];
    Ring<kSlots> ring;
    Work work[kSlots];  // beside the slot that holds its Q

    FMHA_DEVICE uint32_t at(Slot slot) const {
      return shared_address(slots) + slot.slot * kSlotBytes;
    }
  };

  class Producer {
   public:
    FMHA_DEVICE Producer(const ForwardParams& params, Shared& shared)
        : params_(params), shared_(shared) {}

    FMHA_DEVICE void run() {
      int position = static_cast<int>(blockIdx.x);
      Origin values{};  // V trails K by one step
      bool values_due = false;
      while (position < params_.schedule.order.count()) {
        const Work work = describe(position);
        load_queries(work);
        Origin keys{work.origin.batch, work.origin.head / params_.group_size, 0};
        for (int block = work.keys.first; block < work.keys.end; ++block) {
          // Claiming late keeps the load even; the answer arrives while the ring is full.
          if (block == work.keys.end - 1) position = claim_tile(params_.schedule);
          keys.row = block * kKeys;
          load_keys(params_.k, keys);
          if (values_due) load_keys(params_.v, values);
          values = keys;
          values_due = true;
        }
      }
      const Slot slot = shared_.ring.wait_empty(cursor_);
      shared_.work[slot.slot] = {};
      shared_.ring.full(slot).arrive();
      load_keys(params_.v, values);
    }

   private:
    FMHA_DEVICE Work describe(int position) const {
      const TileIndex index = params_.schedule.order.at(position);
      const int row = index.tile * kRows;
      return {{index.head / params_.heads, index.head % params_.heads, row},
              params_.band.touched(row, kRows, kKeys)};
    }

    FMHA_DEVICE void load_queries(const Work& work) {
      const Slot slot = shared_.ring.wait_empty(cursor_);
      const Barrier full = shared_.ring.full(slot);
      shared_.work[slot.slot] = work;
      full.expect(QueryTile::kBytes);
      load_tile(QueryTile{shared_.at(slot)}, params_.q, work.origin, full);
    }

    FMHA_DEVICE void load_keys(const CUtensorMap& map, Origin origin) {
      const Slot slot = shared_.ring.wait_empty(cursor_);
      const Barrier full = shared_.ring.full(slot);
      full.expect(KeyTile::kBytes);
      load_tile(KeyTile{shared_.at(slot)}, map, origin, full);
    }

    const ForwardParams& params_;
    Shared& shared_;
    Slot cursor_;
  };

  class Consumer {
   public:
    FMHA_DEVICE Consumer(const ForwardParams& params, Shared& shared, int warp)
        : params_(params), shared_(shared), warp_(warp) {}

    FMHA_DEVICE void run() {
      take_queries();
      Rows rows = next_;
      k_ = shared_.ring.wait_full(cursor_);
      issue_scores();
      wait_for_scores<0>(rows, rows.keys.first);
      Softmax<Type> softmax;
      softmax.cover(scores_, params_.scale);
      look_ahead(rows, rows.keys.first);

      while (true) {
        softmax.absorb_covered(scores_, params_.scale, weights_);
        for (int block = rows.keys.first + 1; block < rows.keys.end; ++block) {
          const Slot v = multiply(block > rows.keys.first + 1);
          wait_for_scores<1>(rows, block);
          look_ahead(rows, block);
          wait_for_output(v);
          if (!softmax.try_absorb(scores_, params_.scale, weights_)) {
            softmax.absorb_raising(scores_, params_.scale, weights_, output_);
          }
        }
        if (!next_.exists()) break;

        // The next tile's first scores go with this one's last P V, so the pipeline never drains.
        const Origin finished = rows.origin;
        const Slot v = multiply(rows.keys.end - rows.keys.first > 1);
        rows = next_;
        wait_for_scores<1>(rows, rows.keys.first);
        Softmax<Type> begun;
        begun.cover(scores_, params_.scale);
        look_ahead(rows, rows.keys.first);
        wait_for_output(v);
        store(softmax, finished);
        softmax = begun;
      }

      issue_output(rows.keys.end - rows.keys.first > 1);
      wait_for_output(v_);
      store(softmax, rows.origin);
      wait_for_stores_to_read();
    }

   private:
    // The warp's 16 rows of a tile.
    struct Rows {
      Origin origin;
      Blocks keys;
      Blocks unmasked;

      FMHA_DEVICE bool exists() const { return keys.end != 0; }
    };

    FMHA_DEVICE void take_queries() {
      const Slot slot = shared_.ring.wait_full(cursor_);
      const Work work = shared_.work[slot.slot];
      const int row = work.origin.row + warp_ * kWarpRows;
      next_ = {{work.origin.batch, work.origin.head, row},
               work.keys,
               params_.band.interior(row, kWarpRows, kKeys)};
      queries_ = read_rows(QueryTile{shared_.at(slot)}.from_row(warp_ * kWarpRows));
#pragma unroll
      for (int i = 0; i < queries_.kCount; ++i) queries_.pairs[i] ^= params_.negate;
      pin(queries_);
      __syncwarp();
      shared_.ring.release(slot);
    }

    // Gathers the next products' operands while P V runs.
    FMHA_DEVICE void look_ahead(const Rows& rows, int block) {
      if (block == rows.keys.end - 1) take_queries();
      if (next_.exists()) k_ = shared_.ring.wait_full(cursor_);
      v_ = shared_.ring.wait_full(cursor_);
    }

    FMHA_DEVICE void issue_scores() {
      issue_product<Type>(scores_, queries_, over_columns(KeyTile{shared_.at(k_)}));
    }

    FMHA_DEVICE void issue_output(bool add) {
      issue_sum<Type>(output_, weights_, over_rows(KeyTile{shared_.at(v_)}), add);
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
      shared_.ring.release(k_);
      if (!rows.unmasked.contains(block)) {
        hide(scores_, params_.band, rows.origin.row, block * kKeys, -kInfinity);
      }
    }

    FMHA_DEVICE void wait_for_output(Slot v) {
      wait_for<0>(output_);
      shared_.ring.release(v);
    }

    // Each warp sends its own rows, so that none waits for another.
    FMHA_DEVICE void store(const Softmax<Type>& softmax, Origin origin) {
      float lse[2];
      softmax.finish(output_, lse);
      const OutputTile tile{shared_address(shared_.output) + warp_ * OutputTile::kBytes};
      wait_for_stores_to_read();
      __syncwarp();
      write_rows(tile, round_to<Type>(output_));
      fence_async_proxy();
      __syncwarp();
      if (elect_one()) {
        store_tile(params_.o, origin, tile);
        commit_stores();
      }
      const int lane = lane_index();
      const int row = origin.row + lane / 4 + lane % 4 * 8;
      if (params_.lse != nullptr && lane % 4 < 2 && row < params_.band.rows) {
        const int64_t head = origin.batch * params_.heads + origin.head;
        params_.lse[head * params_.band.rows + row] = lane % 4 == 0 ? lse[0] : lse[1];
      }
      __syncwarp();
    }

    const ForwardParams& params_;
    Shared& shared_;
    int warp_;
    Slot cursor_;
    Slot k_;
    Slot v_;
    Rows next_;  // the rows in `queries_`
    Fragment<kDim> queries_;
    Accumulator<kKeys> scores_;
    Fragment<kKeys> weights_;
    Accumulator<kDim> output_{};
  };

 public:
  static constexpr int kThreads = (1 + kConsumers) * kGroupThreads;
  static constexpr int kSharedBytes = sizeof(Shared);

  static FMHA_DEVICE void run(const ForwardParams& params) {
    auto& shared = shared_storage<Shared>();
    const int warp = warp_index();
    if (threadIdx.x == 0) {
      prefetch_map(params.q);
      prefetch_map(params.k);
      prefetch_map(params.v);
      prefetch_map(params.o);
      shared.ring.init(1, kConsumers * kGroupWarps);
    }
    fence_barrier_init();
    sync_block();

    if (warp < kGroupWarps) {
      give_up_registers<kConsumers == 2 ? 40 : 32>();
      if (warp == 0 && elect_one()) Producer(params, shared).run();
    } else {
      claim_registers<kConsumers == 2 ? 232 : 160>();
      Consumer(params, shared, warp - kGroupWarps).run();
    }
  }
};

}  // namespace fmha::kernels::hopper
