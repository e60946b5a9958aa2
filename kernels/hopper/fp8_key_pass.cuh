// The second pass of the two-pass backward, for fp8 inputs. A block of rows comes in both widths,
// so a tile has 128 keys: with 64, L2 could not pipeline it.
#pragma once

#include "hopper/fp8_sweep.cuh"
#include "hopper/query_pass.cuh"

namespace fmha::kernels::hopper {

template <Element Type, TwoPassTile Tile>
struct Fp8KeyPass : Fp8Sweep<Type, Tile, kTwoPassBox> {
  using Keys = Fp8Sweep<Type, Tile, kTwoPassBox>;

  static FMHA_DEVICE void consume(const BackwardParams& params, typename Keys::Tiles& tiles,
                                  typename Keys::Barriers& barriers, const Queue& queue,
                                  Queue::Place& place, int warp) {
    const Turns turns(warp / kGroupWarps);
    typename Keys::Group keys(params, tiles, barriers, warp / kGroupWarps, warp % kGroupWarps,
                              true);
    for (; queue.wait(place).job == Job::kKeys; queue.release(place.next())) {
      const Work& work = queue[place];
      const auto k = keys.wait_for_keys();
      keys.sweep(work, [&](auto first, int left, bool masked) {
        auto ds = keys.template differentiate<first.value>(work, left, masked);
        turns.take();
        keys.template issue_dk<first.value>(ds);
        keys.issue_scores();
        turns.pass();
        keys.end_step(left);
      });
      send_gradients(params, work, warp, keys, whole_panels(k).from_row(warp * kWarpRows));
      keys.release_keys();
    }
  }

 private:
  // They leave through the warp's own rows of K.
  template <class Staging>
  static FMHA_DEVICE void send_gradients(const BackwardParams& params, const Work& work, int warp,
                                         typename Keys::Group& keys, Staging staging) {
    if (work.splits > 1) {
      const TwoPassSplits<Type, Tile> splits(params.list, work, warp);
      splits.leave(keys.dv);
      splits.leave(keys.dk, keys.dv.kCount);
      if (!splits.arrive_last()) return;
      splits.add_up(keys.dv);
      splits.add_up(keys.dk, keys.dv.kCount);
      splits.release();
    }
    const Factors<Type> factors{params};
    const Origin origin = keys_at(work, keys.key_in(work));
    send_rows(params.dv, origin, staging, round_to<Element::kBf16>(keys.dv, factors.dv()));
    send_rows(params.dk, origin, staging, round_to<Element::kBf16>(keys.dk, factors.dk()));
    wait_for_stores_to_read();
    __syncwarp();
  }
};

}  // namespace fmha::kernels::hopper
