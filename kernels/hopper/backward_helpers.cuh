// The warps that move the one-pass backward's data.
#pragma once

#include "hopper/backward_shared.cuh"
#include "hopper/widening.cuh"

namespace fmha::kernels::hopper {

// Brings into L2 what a kPreprocess or kPostprocess reads.
template <Element Type, BackwardTile Tile>
FMHA_DEVICE void prefetch_ends(const BackwardParams& params, const Work& work) {
  using Layout = BackwardLayout<Tile>;
  constexpr int kColumns = kStoredColumns<Type, Tile.head_dim>;
  if (work.job == Job::kPostprocess) {
    return prefetch_bytes(Layout::dq_piece(params, work, 0, work.block, 0),
                          work.steps * Layout::kGroups * Layout::kSumBytes);
  }
#pragma unroll 1
  for (int block = work.block; block < work.block + work.steps; ++block) {
    const Origin rows = queries_at(work, work.head, block * Tile.rows);
    prefetch_tile<Tile.head_dim>(params.o, rows);
    prefetch_tile<kColumns>(params.d_o, rows);
    if constexpr (is_fp8(Type)) prefetch_tile<kColumns>(params.q, rows);
  }
  if (is_fp8(Type) && work.block * Tile.rows < work.band.columns) {
    prefetch_tile<kColumns>(params.k, keys_at(work, work.block * Tile.rows));
    prefetch_tile<kColumns>(params.v, keys_at(work, work.block * Tile.rows));
  }
  prefetch_lse(params, work, work.block * Tile.rows, work.steps * Tile.rows);
}

template <Element Type, BackwardTile Tile>
class BackwardLoader {
  using Shared = BackwardShared<Tile>;
  using KeyTile = typename Shared::KeyTile;
  using RowTile = typename Shared::RowTile;
  using Statistics = typename Shared::Statistics;

 public:
  FMHA_DEVICE BackwardLoader(const BackwardParams& params, Shared& shared)
      : params_(params), shared_(shared) {}

  FMHA_DEVICE void run() {
    for (Queue::Place place; shared_.queue.wait(place).job != Job::kEnd; place.next()) {
      const Work& work = shared_.queue[place];
      if (work.job != Job::kKeys) {
        shared_.queue.ask_for_more();
        prefetch_ends<Type, Tile>(params_, work);
        continue;
      }
      if (Tile.key_stages == 1) prefetch_keys<Tile.head_dim, Tile.head_dim>(params_, work);
      shared_.queue.template for_row_blocks<Tile.rows, Tile.masked != 0>(
          params_, work, [&](Origin rows, bool is_first, int record) {
            load_rows(work, rows, record);
            if (is_first) load_keys(work);
          });
    }
  }

 private:
  // V first, because the last tile lets go of it first. Both are read once, and leave L2 first.
  FMHA_DEVICE void load_keys(const Work& work) {
    const Origin origin = keys_at(work, work.start);
    typename Shared::KeyStage same = key_cursor_;
    const Source v = source(params_.v, &PatchMaps::v, work, work.keys, origin);
    shared_.v_ring.template load<KeyTile>(shared_.v, same, *v.map, v.origin, 0, l2_policy(true));
    const Source k = source(params_.k, &PatchMaps::k, work, work.keys, origin);
    shared_.k_ring.template load<KeyTile>(shared_.k, key_cursor_, *k.map, k.origin, 0,
                                          l2_policy(true));
  }

  template <class... Where>
  FMHA_DEVICE Source source(const Where&... where) const {
    return source_of<takes_patches(Tile)>(params_, where...);
  }

  FMHA_DEVICE void load_rows(const Work& work, Origin origin, int record) {
    const int bias_bytes = Shared::copies_bias(params_) ? Shared::BiasTile::kBytes : 0;
    const Source q = source(params_.q, &PatchMaps::q, work, work.queries, origin);
    const auto at =
        shared_.row_ring.template load<RowTile>(shared_.q, row_cursor_, *q.map, q.origin,
                                                RowTile::kBytes + sizeof(Statistics) + bias_bytes);
    const Barrier full = shared_.row_ring.full(at);
    const Source d_o = source(params_.d_o, &PatchMaps::d_o, work, work.queries, origin);
    load_tile(shared_.d_o_at(at), *d_o.map, d_o.origin, full);
    load_bytes(shared_address(&shared_.statistics[at.slot()]), &Statistics::in(params_, record),
               sizeof(Statistics), full);
    if (bias_bytes == 0) return;
    load_tile(shared_.bias_at(at), params_.bias,
              {origin.batch, origin.head, origin.end, origin.row, work.start}, full);
  }

  const BackwardParams& params_;
  Shared& shared_;
  typename Shared::KeyStage key_cursor_;
  typename Shared::RowStage row_cursor_;
};

// A warp that sends out what one consumer leaves in its outbox, and raises the gates for it, so
// that the consumer never waits for global memory. Gradients leave L2 first, to spare the sums of
// dQ.
template <Element Type, BackwardTile Tile, class Shared>
class Courier {
 public:
  FMHA_DEVICE Courier(const BackwardParams& params, Shared& shared, int group)
      : params_(params), shared_(shared), group_(group) {}

  FMHA_DEVICE void run() {
    if (!Shared::kHalfSums && group_ == 0) {  // with fp8 it would cost the consumers a register
      prefetch_first_rows(params_.list,
                          [&](const Work& work) { prefetch_ends<Type, Tile>(params_, work); });
      __syncwarp();
    }
    Queue& queue = shared_.queue;
    for (Queue::Place place; queue.wait(place).job != Job::kEnd; queue.release(place.next())) {
      const Work& work = queue[place];
      if (work.job == Job::kKeys) {
        send_gradients(work);
      } else if (work.job == Job::kPostprocess) {
        send([&] { store_dq(work); });
        free_place(params_.list, work);
      } else {
        send([] {});
        signal(params_.list, work);
      }
    }
  }

 private:
  // A piece of dQ after every step, then dV and dK.
  FMHA_DEVICE void send_gradients(const Work& work) {
    Sweep sweep(work);
    [[maybe_unused]] bool has_turn = Tile.ordered != 0 && !is_seen(work);
    if constexpr (Shared::kHalfSums) send([&] { relay(true); });
#pragma unroll 1
    do {
      if constexpr (Shared::kHalfSums) ds_cursor_.next();
      float* sums =
          Shared::dq_piece(params_, work, sweep.head,
                           block_at<Tile.masked != 0>(params_.list, work, sweep.block), group_);
      if constexpr (Tile.ordered != 0) {
        if (!has_turn) wait_for_turn(work, sweep);
      }
      send([&] {
        const uint32_t piece = shared_address(shared_.outbox[group_]);
        if constexpr (Shared::kHalfSums) {
          relay(sweep.left > 1);
          add_halves(sums, piece, Shared::kSumBytes);
        } else {
          add_floats(sums, piece, Shared::kSumBytes);
        }
      });
      if constexpr (Tile.ordered != 0) has_turn = pass_turn(work, sweep);
    } while (sweep.advance(params_.swept_heads));

    if (work.splits == 1) {
      send([&] { store_gradient(params_.dv, work); });
      send([&] { store_gradient(params_.dk, work); });
    } else {
      send([] {});
    }
    wait_for_stores();
    fence_global_async_proxy();
    signal(params_.list, work);
  }

  // Otherwise its one step adds zeros, at any time.
  static FMHA_DEVICE bool is_seen(const Work& work) {
    return work.band.transposed().reached(work.start, Tile.keys, Tile.rows).count() > 0;
  }

  FMHA_DEVICE Counter* turn_at(const Work& work, const Sweep& step) const {
    return Shared::turn_of(params_, work, step.head, step.block, group_);
  }

  // The tile's, among those that a step's rows see.
  static FMHA_DEVICE int place_at(const Work& work, const Sweep& step) {
    return (work.start + Tile.keys - 1 - work.band.first_column(step.block * Tile.rows)) /
           Tile.keys;
  }

  FMHA_DEVICE void wait_for_turn(const Work& work, const Sweep& step) const {
    const Counter* const turn = turn_at(work, step);
    const int place = place_at(work, step);
    uint64_t word;
    do {
      word = acquire(turn);
    } while (static_cast<int>(word) < place && may_change(turn, word));
  }

  // Once a step's sums have arrived. Meanwhile it looks whether it has the next step's turn. The
  // additions are atomic, and done at L2 when they complete, so the turn needs no release. One
  // would cost 13% of the speed.
  FMHA_DEVICE bool pass_turn(const Work& work, const Sweep& step) const {
    if (!is_seen(work)) return true;
    Sweep next = step;
    const bool has_next = next.advance(params_.swept_heads) &&
                          static_cast<int>(acquire(turn_at(work, next))) == place_at(work, next);
    wait_for_stores();
    if (elect_one()) add_to_word<false>(&turn_at(work, step)->word, 1);
    return has_next;
  }

  // A fence would make an fp8 consumer wait for its products. So it posts after every step
  // without one, and the courier fences, and then announces the step's dS.
  FMHA_DEVICE void relay(bool has_ds) const {
    fence_async_proxy();
    if (has_ds) shared_.ds_ring.full(ds_cursor_).arrive();
  }

  FMHA_DEVICE void store_gradient(const TensorMap& map, const Work& work) const {
#pragma unroll 1
    for (int warp = 0; warp < kGroupWarps; ++warp) {
      const int place = work.start + group_ * kGroupRows + warp * kWarpRows;
      store_tile(map, keys_at(work, row_at<takes_patches(Tile)>(params_, work, place)),
                 Shared::gradient_in(shared_.outbox[group_], warp), l2_policy(true));
    }
  }

  FMHA_DEVICE void store_dq(const Work& work) const {
#pragma unroll 1
    for (int i = 0; i < work.steps; ++i) {
      Origin origin =
          queries_at(work, work.head, (work.block + i) * Tile.rows + Shared::row_of(group_));
      origin.column = Shared::panel_of(group_) * kPanelColumns;
      const Source dq = source_of<takes_patches(Tile)>(params_, params_.dq, &PatchMaps::dq, work,
                                                       work.queries, origin);
      store_tile(*dq.map, dq.origin, Shared::piece_in(shared_.outbox[group_], i), l2_policy(true));
    }
  }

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
  Cursor<2> ds_cursor_;
};

}  // namespace fmha::kernels::hopper
