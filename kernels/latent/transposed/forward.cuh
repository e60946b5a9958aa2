// Attention forward from an 8-bit latent cache. Its products are transposed, so that the cache is
// their left factor, which may come from registers. Widening it in shared memory instead would
// make that the bound, and leave room for half as many keys in flight. The codes of `fp8_latent`
// take five instructions a pair, too many to widen for each product.
//
// One warpgroup makes the scores and their weights. Two others add up O a step behind it, under its
// softmax.
#pragma once

#include "latent/transposed/loader.cuh"
#include "latent/transposed/score_group.cuh"
#include "latent/transposed/value_group.cuh"

namespace fmha::kernels::latent::transposed {

template <Element Type, LatentTile Tile>
class Forward {
 public:
  using Shared = Storage<Tile>;
  static constexpr int kThreads = (2 + kValueGroups) * kGroupThreads;
  static constexpr int kCombineThreads = kCombineWarps * kLanes;
  static constexpr int kCombineBytes = Combiner<Type, Tile>::kSecondLaunchBytes;

  static FMHA_DEVICE void run(const Params& params) {
    auto& shared = shared_storage<Shared>();
    const int warp = warp_index();
    let_next_kernel_start();
    prefetch_places<kThreads>(params);
    if (warp == 0) {
      if (elect_one()) shared.init();
      fence_barrier_init();
    }
    __syncwarp();
    sync_block();
    wait_for_earlier_kernel();
    shared.tasks.begin(params, shared.weight_tile);

    // The score group keeps its 128 registers.
    if (warp < kFeeders) {
      give_up_registers<32>();
      Loader<Tile>(params, shared, warp).run();
    } else if (warp < kFeeders + kGroupWarps) {
      ScoreGroup<Type, Tile>(params, shared, warp - kFeeders).run();
    } else {
      claim_registers<176>();
      ValueGroup<Type, Tile>(params, shared, warp - kFeeders - kGroupWarps).run();
    }
  }

  static FMHA_DEVICE void combine(const Params& params) { combine_splits<Type, Tile>(params); }
};

}  // namespace fmha::kernels::latent::transposed
