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
  static constexpr bool kTurns = Tile.turns;
  static constexpr bool kEarlyDv = Tile.early_dv;
  static constexpr bool kKeyRegs = Tile.k_regs;
  static constexpr bool kDirect = Tile.direct;
  static constexpr int kAblate = Tile.ablate;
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

  // One tile of keys, against every query head that reads it. No row blocks means that no work is
  // left.
  struct Work {
    Origin origin;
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
    Ring<2> ds_ring;  // never released: whoever has seen one step's dS has finished with the last's
    Ring<1> outbox_ring[kConsumers];
    Ring<2> work_ring;
    Work work[2];

    FMHA_DEVICE KeyTile k_at(KeyStage at) const { return {shared_address(k[at.slot])}; }
    FMHA_DEVICE KeyTile v_at(KeyStage at) const { return {shared_address(v[at.slot])}; }
    FMHA_DEVICE RowTile q_at(RowStage at) const { return {shared_address(q[at.slot])}; }
    FMHA_DEVICE RowTile d_o_at(RowStage at) const { return {shared_address(d_o[at.slot])}; }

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
        const int first_head = work.origin.head * params_.group_size;
        int position = 0;
        for (int head = 0; head < params_.group_size; ++head) {
          for (int block = work.rows.first; block < work.rows.end; ++block) {
            if (head == params_.group_size - 1 && block == work.rows.end - 1) {
              position = claim_tile(params_.schedule, static_cast<int>(gridDim.x));
            }
            load_rows(work.origin.batch, first_head + head, block);
            if (head == 0 && block == work.rows.first) load_keys(work.origin);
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
        work = {{index.head / params_.kv_heads, index.head % params_.kv_heads, index.tile * kKeys},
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
                 Layout::statistics(params_, batch * params_.heads + head, block),
                 kStatisticsBytes, full);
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
        const int first_head =
            work.origin.batch * params_.heads + work.origin.head * params_.group_size;
        for (int head = first_head; head < first_head + params_.group_size; ++head) {
          for (int block = work.rows.first; block < work.rows.end && !kDirect; ++block) {
            float* sums = Layout::dq_piece(params_, head, block, group_);
            send([&] { if (!(kAblate & 1)) add_floats(sums, outbox, Layout::kPieceBytes); });
          }
        }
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
  // already where the products for dV and dK want them.
  class Consumer {
   public:
    FMHA_DEVICE Consumer(const BackwardParams& params, Shared& shared, int warp)
        : params_(params),
          shared_(shared),
          group_(warp / kGroupWarps),
          warp_(warp % kGroupWarps),
          turns_(group_) {}

    FMHA_DEVICE void run() {
      Cursor<2> work_cursor;
      for (Work work = shared_.take_work(work_cursor); work.exists();
           work = shared_.take_work(work_cursor)) {
        const int key = work.origin.row + group_ * kGroupRows + warp_ * kWarpRows;
        // A key past the end scores 0, which overflows against a very negative LSE.
        const Blocks unmasked = key + kWarpRows <= params_.band.rows
                                    ? params_.band.interior(key, kWarpRows, kRows)
                                    : Blocks{};
        const KeyStage keys = key_cursor_.next();
        shared_.v_ring.full(keys).wait(keys.parity);
        shared_.k_ring.full(keys).wait(keys.parity);
        if constexpr (kKeyRegs) keys_ = read_rows(shared_.k_at(keys).from_row(group_ * kGroupRows + warp_ * kWarpRows));

        const int steps = (work.rows.end - work.rows.first) * params_.group_size;
        int block = work.rows.first;
        for (int step = 0; step < steps; ++step) {
          if constexpr (kDirect) direct_ = Layout::dq_piece(params_, work.origin.batch * params_.heads + work.origin.head, block, group_);
          take_step(keys, {key, block * kRows, !unmasked.contains(block), step == 0,
                           step == steps - 1});
          block = block + 1 == work.rows.end ? work.rows.first : block + 1;
        }
        post_gradient(round_to<Type>(dv_));
        post_gradient(round_to<Type>(dk_, params_.scale));
      }
      if (kTurns) turns_.finish();
    }

   private:
    struct Step {
      int key;  // the warp's first
      int row;
      bool masked;
      bool first;
      bool last;
    };

    FMHA_DEVICE void take_turn() const { if (kTurns) turns_.take(); }
    FMHA_DEVICE void pass_turn() const { if (kTurns) turns_.pass(); }

    FMHA_DEVICE void take_step(KeyStage keys, Step step) {
      const RowStage rows = shared_.row_ring.wait_full(row_cursor_);
      const RowTile q = shared_.q_at(rows);
      const RowTile d_o = shared_.d_o_at(rows);
      const KeyTile k = shared_.k_at(keys);
      const int own_keys = group_ * kGroupRows;

      Accumulator<kRows> p;
      Accumulator<kRows> dp;
      take_turn();
      if constexpr (kKeyRegs) issue_product<Type>(p, keys_, over_columns(q));
      else issue_product<Type>(p, over_columns(k.from_row(own_keys)), over_columns(q));
      issue_product<Type>(dp, over_columns(shared_.v_at(keys).from_row(own_keys)),
                          over_columns(d_o));
      pass_turn();
      wait_for<1>(p);
      if (step.masked) hide(p, params_.band, step.key, step.row, params_.hidden_score);
      with_statistic(rows, Layout::kLse, p, [&](int i, float lse) {
        p[i] = fmaf(p[i], params_.scale_log2, -lse);
        if (!(kAblate & 4)) p[i] = fast_exp2(p[i]);
      });

      Fragment<kRows> weights;
      if constexpr (kEarlyDv) {
        weights = round_to<Type>(p);
        issue_sum<Type>(dv_, weights, over_rows(d_o), !step.first);
        wait_for<1>(dp);
      } else {
        pin(p);
        if (step.last) shared_.v_ring.full(keys).wait(keys.parity);
        wait_for<0>(dp);
        weights = round_to<Type>(p);
      }
      shared_.v_ring.empty(keys).arrive_for_warp_if(step.last);
      with_statistic(rows, Layout::kDelta, dp,
                     [&](int i, float delta) { dp[i] = p[i] * (dp[i] - delta); });
      Fragment<kRows> ds = round_to<Type>(dp);

      // dQ sums over the keys of both consumers, so dS also goes through shared memory.
      const Cursor<2> scores = ds_cursor_.next();
      const ScoreTile all_ds{shared_address(shared_.ds[scores.slot])};
      write_transposed(all_ds.panel(group_), warp_, ds);
      announce(shared_.ds_ring.full(scores));

      Accumulator<Layout::kPieceRows> dq;
      pin(weights);
      take_turn();
      if constexpr (!kEarlyDv) issue_sum<Type>(dv_, weights, over_rows(d_o), !step.first);
      issue_sum<Type>(dk_, ds, over_rows(q), !step.first);
      shared_.ds_ring.full(scores).wait(scores.parity);
      issue_product<Type>(dq, over_rows(k.panel(Layout::panel_of(group_))),
                          over_columns(all_ds.from_row(Layout::row_of(group_))));
      pass_turn();
      wait_for<1>(dv_, dk_);
      shared_.row_ring.release(rows);

      if constexpr (kDirect) {
        wait_for<0>(dq);
        shared_.k_ring.empty(keys).arrive_for_warp_if(step.last);
        float4* to = reinterpret_cast<float4*>(direct_) + threadIdx.x % kGroupThreads;
#pragma unroll
        for (int i = 0; i < dq.kCount; i += 4)
          asm volatile("red.global.add.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(to + i / 4 * kGroupThreads), "f"(dq[i]), "f"(dq[i+1]), "f"(dq[i+2]), "f"(dq[i+3]) : "memory");
        return;
      }
      const Cursor<1> at = shared_.outbox_ring[group_].wait_empty(outbox_cursor_);
      wait_for<0>(dq);
      shared_.k_ring.empty(keys).arrive_for_warp_if(step.last);
      if (!(kAblate & 2)) Layout::write_piece(reinterpret_cast<float4*>(shared_.outbox[group_]), dq);
      announce(shared_.outbox_ring[group_].full(at));
    }

    // Calls apply(i, statistic of its row of queries) for each of the thread's scores.
    template <class Apply>
    FMHA_DEVICE void with_statistic(RowStage rows, int which, Accumulator<kRows>& scores, Apply apply) const {
      const float4* own = shared_.statistics[rows.slot] + which / 4 + lane_index() % 4;
#pragma unroll
      for (int i = 0; i < scores.kCount; i += 8) {
        const float4 four = own[i / 2];
        const float values[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int j = 0; j < 8; ++j) apply(i + j, values[scores.own_column_of(j)]);
      }
    }

    // Tells the tensor cores or the copy engine that this warp's writes are in shared memory.
    static FMHA_DEVICE void announce(Barrier barrier) {
      fence_async_proxy();
      __syncwarp();
      barrier.arrive_for_warp();
    }

    FMHA_DEVICE void post_gradient(const Fragment<kDim>& gradient) {
      const Cursor<1> at = shared_.outbox_ring[group_].wait_empty(outbox_cursor_);
      const GradientTile tile{shared_address(shared_.outbox[group_])};
      write_rows(tile.from_row(warp_ * kWarpRows), gradient);
      announce(shared_.outbox_ring[group_].full(at));
    }

    const BackwardParams& params_;
    Shared& shared_;
    int group_;
    int warp_;  // within the group
    Turns<kConsumers> turns_;
    KeyStage key_cursor_;
    RowStage row_cursor_;
    Cursor<2> ds_cursor_;
    Cursor<1> outbox_cursor_;
    Accumulator<kDim> dk_{};
    Accumulator<kDim> dv_{};
    Fragment<kDim> keys_;
    float* direct_;
  };

 public:
  static constexpr int kThreads = (1 + kConsumers) * kGroupThreads;
  static constexpr int kSharedBytes = sizeof(Shared);

  static FMHA_DEVICE void run(const BackwardParams& params) {
    Shared& shared = shared_storage<Shared>();
    const int warp = warp_index();
    if (threadIdx.x == 0) {
      shared.k_ring.init(1, kConsumerWarps);
      shared.v_ring.init(1, kConsumerWarps);
      shared.row_ring.init(1, kConsumerWarps);
      shared.ds_ring.init(kConsumerWarps, 1);
      for (Ring<1>& ring : shared.outbox_ring) ring.init(kGroupWarps, 1);
      shared.work_ring.init(1, kConsumerWarps + kConsumers);
    }
    publish_barriers();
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
