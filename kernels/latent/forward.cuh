// Attention forward with an output of 512 columns. docs/internals/latent.md explains the schedule.
#pragma once

#include "latent/box_loader.cuh"
#include "latent/row_loader.cuh"
#include "latent/score_group.cuh"

namespace fmha::kernels::latent {

template <Element Type, LatentTile Tile>
class Forward {
 public:
  using Shared = Storage<Tile>;
  static constexpr int kThreads = 3 * kGroupThreads;
  static constexpr int kCombineThreads = kCombineWarps * kLanes;
  static constexpr int kCombineBytes = Combiner<Type, Tile>::kSecondLaunchBytes;

  static FMHA_DEVICE void run(const Params& params) {
    using Loader = std::conditional_t<Tile.gathers != 0, RowLoader<Tile>, BoxLoader<Tile>>;
    auto& shared = shared_storage<Shared>();
    const int warp = warp_index();
    let_next_kernel_start();
    prefetch_places<kThreads>(params);
    if (warp == 0) {
      if (elect_one()) shared.init();
      fence_barrier_init();
    } else if (warp == 1 && Tile.gathers == 0 && elect_one()) {
      prefetch_map(params.key_map);
    }
    __syncwarp();
    if constexpr (Shared::kBlocks > 1) {
      sync_cluster();
    } else {
      sync_block();
    }
    wait_for_earlier_kernel();
    shared.tasks.begin(params, shared.weight_tile);

    // Those that multiply need 26 registers beyond their products' operands.
    if (warp < kFeeders) {
      give_up_registers<40>();
      Feeder<Tile>(params, shared, warp).template run<Loader>();
    } else if (warp < kFeeders + kGroupWarps) {
      claim_registers<240>();
      ScoreGroup<Type, Tile>(params, shared, warp - kFeeders).run();
    } else {
      claim_registers<224>();
      sum_values(params, shared);
    }
    if constexpr (Shared::kBlocks > 1) sync_cluster();  // the other block may still arrive here
  }

  static FMHA_DEVICE void combine(const Params& params) { combine_splits<Type, Tile>(params); }

 private:
  // The value group adds up O's first 384 columns, a step behind the score group.
  static FMHA_DEVICE void sum_values(const Params& params, Shared& shared) {
    constexpr int kColumns = kLeftColumns / 2;  // of one product
    typename Shared::LeftSlot left;
    Cursor<1> weights;
    shared.tasks.for_each([&](const Task& task) {
      Accumulator<kColumns> first{};
      Accumulator<kColumns> second{};
      const auto scale = [&](const RowFactors& factors) {
        first.scale_rows(factors.of_halves);
        second.scale_rows(factors.of_halves);
      };
      left.next();  // Q's
      if (Tile.own_values != 0) left.next();
#pragma unroll 1
      for (int steps = count_steps(task.job); steps > 0; --steps) {
        if (Tile.own_values != 0 && steps > 1) left.next();
        const auto slot = left.next();
        shared.weight_ring.wait_full(weights);
        const RowFactors factors = shared.factors[own_factors()];
        if (!all_lanes(factors.of_halves[0] == 1 && factors.of_halves[1] == 1)) scale(factors);
        fence_async_proxy();
        sync_named<2 * kGroupThreads, kCueBarrier>();
        const auto values = [&](int column) {
          return over_rows(
              SharedTile<kKeys, kColumns>{shared.left(slot).panel(column / kPanelColumns).address});
        };
        hopper::pin(second);
        hopper::issue_sum<Type>(first, over_columns(shared.weights()), values(0));
        hopper::issue_steps<Type, false>(second, over_columns(shared.weights()), values(kColumns),
                                         true);
        hopper::wait_for<0>(first, second);
        Shared::release(shared.left_ring, slot);
        if (steps > 1) shared.weight_ring.empty({}).arrive();
      }
      scale(task.final_factors[own_factors()]);
      OutputRows<Type, Tile>(params, task.job, warp_index() % kGroupWarps, shared.weights())
          .store(0, first, second);
      shared.weight_ring.empty({}).arrive();
    });
  }
};

}  // namespace fmha::kernels::latent
