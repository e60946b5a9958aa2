// Attention backward: dK and dV, and the fp32 sums of dQ. docs/kernels.md explains the schedule.
#pragma once

#include "hopper/backward_layout.cuh"
#include "hopper/schedule.cuh"
#include "hopper/tma.cuh"
#include "hopper/wgmma.cuh"

namespace fmha::kernels::hopper {

template <Element Type, BackwardTile Tile>
class Backward {
  using Layout = BackwardLayout<Tile>;
  static constexpr int kDim = Tile.head_dim;
  static constexpr int kRows = Tile.rows;
  static constexpr int kKeys = Tile.keys;
  static constexpr int kRowStages = Tile.row_stages;
  static constexpr int kKeyStages = Tile.key_stages;
  static constexpr int kConsumers = Layout::kConsumers;
  static constexpr int kConsumerWarps = kConsumers * kGroupWarps;
  static_assert(kKeys == kConsumers * kGroupRows);

  using KeyTile = SharedTile<kKeys, kDim>;
  using RowTile = SharedTile<kRows, kDim>;
  using ScoreTile = SharedTile<kRows, kKeys>;
  using GradientTile = SharedTile<kGroupRows, kDim>;
  using KeyStage = Cursor<kKeyStages>;
  using RowStage = Cursor<kRowStages>;
  static_assert(GradientTile::kBytes <= Layout::kPieceBytes, "dK and dV leave as dQ does");

  // One tile of keys, against a share of the query heads that read it. No row blocks means that no
  // work is left. Rows go from last to first, each block for all the heads, so that under any mask
  // the tiles of a share read the same data at about the same time.
  struct Work {
    Origin origin;
    int share;  // over the whole batch
    Blocks rows;

    FMHA_DEVICE bool exists() const { return rows.end != 0; }
  };

  struct Shared {
    unsigned char k[kKeyStages][KeyTile::kBytes];
    unsigned char v[kKeyStages][KeyTile::kBytes];
    unsigned char q[kRowStages][RowTile::kBytes];
    unsigned char d_o[kRowStages][RowTile::kBytes];
    unsigned char ds[2][ScoreTile::kBytes];
    unsigned char outbox[kConsumers][Layout::kPieceBytes];
    float4 statistics[kRowStages][Layout::kStatistics / 4];
    Ring<kKeyStages> k_ring, v_ring;
    Ring<kRowStages> row_ring;
    Ring<2> ds_ring;  // never released: whoever has posted a dS is done with the one before
    Ring<1> outbox_ring[kConsumers];
    Ring<2> work_ring;
    Work work[2];

    FMHA_DEVICE KeyTile k_at(KeyStage at) const { return {shared_address(k[at.slot])}; }
    FMHA_DEVICE KeyTile v_at(KeyStage at) const { return {shared_address(v[at.slot])}; }
    FMHA_DEVICE RowTile q_at(RowStage at) const { return {shared_address(q[at.slot])}; }
    FMHA_DEVICE RowTile d_o_at(RowStage at) const { return {shared_address(d_o[at.slot])}; }
    FMHA_DEVICE ScoreTile ds_at(Cursor<2> at) const { return {shared_address(ds[at.slot])}; }

    // For a whole warp.
    FMHA_DEVICE Work take_work(Cursor<2>& cursor) const {
      const Cursor<2> at = work_ring.wait_full(cursor);
      const Work taken = work[at.slot];
      __syncwarp();
      work_ring.release(at);
      return taken;
    }
  };

  class Loader {
   public:
    FMHA_DEVICE Loader(const BackwardParams& params, Shared& shared)
        : params_(params), shared_(shared) {}

    FMHA_DEVICE void run() {
      Work work = announce(static_cast<int>(blockIdx.x));
      wait_for_previous_launch();
      while (work.exists()) {
        const int first_head = work.share * params_.share_heads - work.origin.batch * params_.heads;
        int position = 0;
        for (int block = work.rows.end - 1; block >= work.rows.first; --block) {
          for (int head = 0; head < params_.share_heads; ++head) {
            if (head == params_.share_heads - 1 && block == work.rows.first)
              position = claim_tile(params_.schedule);
            load_rows(work.origin.batch, first_head + head, block);
            if (head == 0 && block == work.rows.end - 1) load_keys(work.origin);
          }
        }
        work = announce(position);
      }
    }

   private:
    FMHA_DEVICE Work announce(int position) {
      Work work{};
      if (position < params_.schedule.order.count()) {
        const TileIndex index = params_.schedule.order.at(position);
        const int kv_head = index.head / params_.shares;
        work = {{kv_head / params_.kv_heads, kv_head % params_.kv_heads, index.tile * kKeys},
                index.head,
                params_.band.touched(index.tile * kKeys, kKeys, kRows)};
        prefetch_tile<kDim>(params_.k, work.origin);
        prefetch_tile<kDim>(params_.v, work.origin);
      }
      const Cursor<2> at = shared_.work_ring.wait_empty(work_cursor_);
      shared_.work[at.slot] = work;
      shared_.work_ring.full(at).arrive();
      return work;
    }

    // V first, because the last tile lets go of it first.
    FMHA_DEVICE void load_keys(Origin origin) {
      KeyStage same = key_cursor_;
      const KeyStage at = shared_.v_ring.wait_empty(same);
      shared_.v_ring.full(at).expect(KeyTile::kBytes);
      load_tile(shared_.v_at(at), params_.v, origin, shared_.v_ring.full(at));
      shared_.k_ring.wait_empty(key_cursor_);
      shared_.k_ring.full(at).expect(KeyTile::kBytes);
      load_tile(shared_.k_at(at), params_.k, origin, shared_.k_ring.full(at));
    }

    FMHA_DEVICE void load_rows(int batch, int head, int block) {
      constexpr int kStatisticsBytes = Layout::kStatistics * sizeof(float);
      const RowStage at = shared_.row_ring.wait_empty(row_cursor_);
      const Barrier full = shared_.row_ring.full(at);
      const Origin origin{batch, head, block * kRows};
      full.expect(2 * RowTile::kBytes + kStatisticsBytes);
      load_tile(shared_.q_at(at), params_.q, origin, full);
      load_tile(shared_.d_o_at(at), params_.d_o, origin, full);
      load_bytes(shared_address(shared_.statistics[at.slot]),
                 Layout::statistics(params_, batch * params_.heads + head, block), kStatisticsBytes,
                 full);
    }

    const BackwardParams& params_;
    Shared& shared_;
    Cursor<2> work_cursor_;
    KeyStage key_cursor_;
    RowStage row_cursor_;
  };

  // A warp that sends out what one consumer leaves in its outbox: a piece of dQ after every step,
  // then dV and dK.
  class Courier {
   public:
    FMHA_DEVICE Courier(const BackwardParams& params, Shared& shared, int group)
        : params_(params), shared_(shared), group_(group) {}

    FMHA_DEVICE void run() {
      const uint32_t outbox = shared_address(shared_.outbox[group_]);
      Cursor<2> work_cursor;
      for (Work work = shared_.take_work(work_cursor); work.exists();
           work = shared_.take_work(work_cursor)) {
        const int first_head = work.share * params_.share_heads;
        for (int block = work.rows.end - 1; block >= work.rows.first; --block) {
          for (int head = first_head; head < first_head + params_.share_heads; ++head) {
            float* sums = Layout::dq_piece(params_, head, block, group_);
            send([&] { add_floats(sums, outbox, Layout::kPieceBytes); });
          }
        }
        if (params_.shares > 1) continue;
        Origin origin = work.origin;
        origin.row += group_ * kGroupRows;
        send([&] { store_tile(params_.dv, origin, GradientTile{outbox}); });
        send([&] { store_tile(params_.dk, origin, GradientTile{outbox}); });
      }
    }

   private:
    template <class Copy>
    FMHA_DEVICE void send(Copy copy) {
      const Ring<1>& ring = shared_.outbox_ring[group_];
      const Cursor<1> at = ring.wait_full(cursor_);
      if (elect_one()) {
        copy();
        commit_stores();
        wait_for_stores_to_read();
        ring.empty(at).arrive();
      }
      __syncwarp();
    }

    const BackwardParams& params_;
    Shared& shared_;
    int group_;
    Cursor<1> cursor_;
  };

  // A warpgroup that owns 64 keys. Its scores are transposed, keys by rows, so that P and dS are
  // already where the products for dV and dK want them. dQ sums over the keys of both consumers, so
  // dS also goes through shared memory, and dQ trails by a step so that neither waits for it.
  class Consumer {
   public:
    FMHA_DEVICE Consumer(const BackwardParams& params, Shared& shared, int warp)
        : params_(params),
          shared_(shared),
          group_(warp / kGroupWarps),
          warp_(warp % kGroupWarps),
          // The shuffle keeps ptxas from reading the thread's index again in every step.
          quarter_(__shfl_sync(kWholeWarp, lane_index() % 4, lane_index())) {}

    FMHA_DEVICE void run() {
      Cursor<2> work_cursor;
      for (Work work = shared_.take_work(work_cursor); work.exists();
           work = shared_.take_work(work_cursor)) {
        const int key = work.origin.row + group_ * kGroupRows + warp_ * kWarpRows;
        // A key past the end scores 0, which overflows against a very negative LSE.
        const Blocks unmasked = key + kWarpRows <= params_.band.rows
                                    ? params_.band.interior(key, kWarpRows, kRows)
                                    : Blocks{};
        rows_ = shared_.row_ring.wait_full(row_cursor_);
        p_ = spread(read_statistics(Layout::kLse));
        keys_ = key_cursor_.next();
        shared_.v_ring.full(keys_).wait(keys_.parity);
        shared_.k_ring.full(keys_).wait(keys_.parity);

        int steps = (work.rows.end - work.rows.first) * params_.share_heads;
        int block = work.rows.end - 1;
        int heads_left = params_.share_heads;
        take_step<true>({key, block * kRows, !unmasked.contains(block), steps == 1});
        while (--steps > 0) {
          if (--heads_left == 0) {
            heads_left = params_.share_heads;
            --block;
          }
          take_step<false>({key, block * kRows, !unmasked.contains(block), steps == 1});
        }
        finish_tile(work);
      }
    }

   private:
    struct Step {
      int key;  // the warp's first
      int row;
      bool masked;
      bool last;
    };

    template <bool First>
    FMHA_DEVICE void take_step(Step step) {
      const RowStage rows = rows_;
      const RowTile q = shared_.q_at(rows);
      const RowTile d_o = shared_.d_o_at(rows);
      const int own_keys = group_ * kGroupRows;

      Accumulator<kRows> dp;
      issue_sum<Type>(p_, over_columns(shared_.k_at(keys_).from_row(own_keys)), over_columns(q));
      issue_product<Type>(dp, over_columns(shared_.v_at(keys_).from_row(own_keys)),
                          over_columns(d_o));
      wait_for<1>(p_);
      if (step.masked) hide(p_, params_.band, step.key, step.row, params_.hidden_score);
#pragma unroll
      for (int i = 0; i < p_.kCount; ++i) p_[i] = fast_exp2(p_[i] * params_.scale_log2);
      pin(p_);
      const Statistics delta = read_statistics(Layout::kDelta);
      // Besides its own job, this wait stops ptxas from lifting the next above the exponentials.
      Cursor<2> old_ds;
      if constexpr (!First) old_ds = shared_.ds_ring.wait_full(ds_read_);

      wait_for<0>(dp);
      shared_.v_ring.empty(keys_).arrive_for_warp_if(step.last);
      Fragment<kRows> weights = round_to<Type>(p_);
#pragma unroll
      for (int i = 0; i < dp.kCount; ++i)
        dp[i] = p_[i] * (dp[i] - delta.values[dp.own_column_of(i)]);
      Fragment<kRows> ds = round_to<Type>(dp);
      const Cursor<2> new_ds = ds_write_.next();
      write_transposed(shared_.ds_at(new_ds).panel(group_), warp_, ds);
      pin(weights);
      pin(ds);

      // Products with both factors in shared memory leave no bandwidth for loads and stores, so
      // these wait for dV and dK, which take one factor from registers.
      Accumulator<Layout::kPieceRows> dq;
      const Ring<1>& outbox = shared_.outbox_ring[group_];
      if constexpr (!First) {
        issue_dq(dq, old_ds);
        outbox.wait_empty(outbox_cursor_);
      }
      issue_gradient<First>(dv_, weights, d_o);
      issue_gradient<First>(dk_, ds, q);
      if constexpr (!First) {
        wait_for<2>(dq);
        write_in_register_order(shared_.outbox[group_], dq);
      }
      // After the last step nothing comes, and the statistics read here go unused.
      if (!step.last) rows_ = shared_.row_ring.wait_full(row_cursor_);
      const Statistics lse = read_statistics(Layout::kLse);
      fence_async_proxy();
      __syncwarp();
      shared_.ds_ring.full(new_ds).arrive_for_warp();
      if constexpr (!First) outbox.full({}).arrive_for_warp();
      wait_for<0>(dv_, dk_);
      shared_.row_ring.release(rows);
      p_ = spread(lse);
    }

    FMHA_DEVICE void finish_tile(const Work& work) {
      Accumulator<Layout::kPieceRows> dq;
      issue_dq(dq, shared_.ds_ring.wait_full(ds_read_));
      wait_for<0>(dq);
      shared_.k_ring.release(keys_);
      post([&](unsigned char* outbox) { write_in_register_order(outbox, dq); });
      if (params_.shares == 1) {
        post_gradient(round_to<Type>(dv_));
        post_gradient(round_to<Type>(dk_, params_.scale));
      } else {
        const int piece = work.origin.row / kGroupRows + group_;
        write_in_register_order(Layout::partial(params_, work.share, piece, Layout::kDk), dk_);
        write_in_register_order(Layout::partial(params_, work.share, piece, Layout::kDv), dv_);
      }
    }

    template <bool First>
    FMHA_DEVICE void issue_gradient(Accumulator<kDim>& sum, Fragment<kRows>& left, RowTile right) {
      if constexpr (First) {
        issue_product<Type>(sum, left, over_rows(right));
      } else {
        issue_sum<Type>(sum, left, over_rows(right), true);
      }
    }

    FMHA_DEVICE void issue_dq(Accumulator<Layout::kPieceRows>& dq, Cursor<2> ds) const {
      issue_product<Type>(dq, over_rows(shared_.k_at(keys_).panel(Layout::panel_of(group_))),
                          over_columns(shared_.ds_at(ds).from_row(Layout::row_of(group_))));
    }

    // A value for each of the thread's rows of queries.
    struct Statistics {
      float values[kRows / 4];
    };

    FMHA_DEVICE Statistics read_statistics(int which) const {
      const float4* own = shared_.statistics[rows_.slot] + which / 4 + quarter_;
      Statistics read;
#pragma unroll
      for (int i = 0; i < kRows / 4; i += 4) {
        const float4 four = own[i];
        read.values[i] = four.x;
        read.values[i + 1] = four.y;
        read.values[i + 2] = four.z;
        read.values[i + 3] = four.w;
      }
      return read;
    }

    static FMHA_DEVICE Accumulator<kRows> spread(const Statistics& statistics) {
      Accumulator<kRows> scores;
#pragma unroll
      for (int i = 0; i < scores.kCount; ++i)
        scores[i] = statistics.values[scores.own_column_of(i)];
      return scores;
    }

    // Fills the outbox and hands it to the courier.
    template <class Write>
    FMHA_DEVICE void post(Write write) {
      const Ring<1>& ring = shared_.outbox_ring[group_];
      const Cursor<1> at = ring.wait_empty(outbox_cursor_);
      write(shared_.outbox[group_]);
      fence_async_proxy();
      __syncwarp();
      ring.full(at).arrive_for_warp();
    }

    FMHA_DEVICE void post_gradient(const Fragment<kDim>& gradient) {
      post([&](unsigned char* outbox) {
        write_rows(GradientTile{shared_address(outbox)}.from_row(warp_ * kWarpRows), gradient);
      });
    }

    const BackwardParams& params_;
    Shared& shared_;
    int group_;
    int warp_;  // within the group
    int quarter_;
    KeyStage key_cursor_;
    KeyStage keys_;
    RowStage row_cursor_;
    RowStage rows_;
    Cursor<2> ds_write_;
    Cursor<2> ds_read_;
    Cursor<1> outbox_cursor_;
    Accumulator<kRows> p_;  // between steps, what the next scores start from
    Accumulator<kDim> dk_;
    Accumulator<kDim> dv_;
  };

 public:
  static constexpr int kThreads = (1 + kConsumers) * kGroupThreads;
  static constexpr int kSharedBytes = sizeof(Shared);

  static FMHA_DEVICE void run(const BackwardParams& params) {
    auto& shared = shared_storage<Shared>();
    const int warp = warp_index();
    if (threadIdx.x == 0) {
      shared.k_ring.init(1, kConsumerWarps);
      shared.v_ring.init(1, kConsumerWarps);
      shared.row_ring.init(1, kConsumerWarps);
      shared.ds_ring.init(kConsumerWarps, 1);
      for (Ring<1>& ring : shared.outbox_ring) ring.init(kGroupWarps, 1);
      shared.work_ring.init(1, kConsumerWarps + kConsumers);
    }
    fence_barrier_init();
    sync_block();
    allow_next_launch();

    if (warp < kGroupWarps) {
      give_up_registers<24>();
      if (warp == 0) {
        if (elect_one()) Loader(params, shared).run();
      } else if (warp <= kConsumers) {
        Courier(params, shared, warp - 1).run();
      }
    } else {
      claim_registers<240>();
      Consumer(params, shared, warp - kGroupWarps).run();
    }
  }
};

}  // namespace fmha::kernels::hopper
