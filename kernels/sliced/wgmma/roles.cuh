// The warps of a block that stays for a whole launch. Planners draw items and post them as tasks,
// loaders bring their rows, and two warpgroups of consumers multiply, 64 rows each.
#pragma once

#include "hopper/wgmma.cuh"
#include "portable/turn.cuh"
#include "sliced/wgmma/params.hpp"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

inline constexpr int kGroupWarps = sm90::kGroupThreads / kLanes;
inline constexpr int kGroupRows = 64;

template <int FirstWarp, int Warps, int Barrier>
struct WarpTeam {
  static constexpr int kWarps = Warps;
  static constexpr int kThreads = Warps * kLanes;

  static FMHA_DEVICE int thread() { return static_cast<int>(thread_index()) - FirstWarp * kLanes; }
  static FMHA_DEVICE int warp() { return warp_index() - FirstWarp; }
  static FMHA_DEVICE bool leads() { return thread() == 0; }
  static FMHA_DEVICE void sync() { sm90::sync_named<kThreads, Barrier>(); }
};

// The loaders come first, since GatheredRows counts a block's threads. As many warps follow them,
// of which the first plan, and some others start copies by TMA.
template <int LoaderWarps, int PlannerWarps>
struct Roles {
  using Loaders = WarpTeam<0, LoaderWarps, 1>;
  using Planners = WarpTeam<LoaderWarps, PlannerWarps, 2>;
  using Consumers = WarpTeam<2 * LoaderWarps, 2 * kGroupWarps, 3>;
  static constexpr int kThreads = 2 * Loaders::kThreads + Consumers::kThreads;
};

// Tasks that the `Team` posts, and that all readers take in that order. Lives in shared memory.
template <class Task, class Team>
class TaskQueue {
  using Slot = sm90::Cursor<2>;

 public:
  FMHA_DEVICE void init(int readers) { ring_.init(Team::kThreads, readers); }

  // Calls plan(item, post) for each item that the block draws, and post(fill) calls fill(task). An
  // item is drawn only once there is room, or else the last ones would wait while other blocks
  // idle.
  template <class Plan>
  FMHA_DEVICE void serve(int* counter, int items, Plan plan) {
    Slot next;
    const auto post = [&](auto fill, bool is_end = false) {
      const Slot at = ring_.wait_empty(next);
      fill(tasks_[at.slot()]);
      if (Team::leads()) is_end_[at.slot()] = is_end ? 1 : 0;
      ring_.full(at).arrive();
    };
#pragma unroll 1
    for (;;) {
      ring_.empty(next).wait(next.parity() ^ 1);
      Team::sync();
      const int item = draw_for_team<Team>(counter, ticket_);
      if (item >= items) break;
      plan(item, post);
    }
    post([](Task& /*task*/) {}, true);
  }

  template <class Take>
  FMHA_DEVICE void for_each(Take take) const {
#pragma unroll 1
    for (Slot at;; at.next()) {
      ring_.wait_at(at);
      if (uniform(is_end_[at.slot()]) != 0) return;
      take(tasks_[at.slot()]);
      ring_.empty(at).arrive();
    }
  }

 private:
  Task tasks_[2];
  sm90::Ring<2> ring_;
  int is_end_[2];
  int ticket_;
};

// A consumer's products of the tiles in a ring's slots. One runs while the next is issued.
template <Element Type, int Slots>
class ProductStream {
 public:
  using Slot = sm90::Cursor<Slots>;

  FMHA_DEVICE explicit ProductStream(const sm90::Ring<Slots>& ring) : ring_(ring) {}

  // The tensor cores see what cp.async has written only after a fence.
  FMHA_DEVICE Slot take(bool is_gathered = false) {
    const Slot at = ring_.wait_full(taken_);
    if (is_gathered) sm90::fence_async_proxy();
    return at;
  }

  // Once it has ended, the oldest `frees` slots go back to the loaders.
  template <int Columns, class Left, class Right>
  FMHA_DEVICE void add(Accumulator<Columns>& sums, Left left, Right right, int frees) {
    hopper::issue_sum<Type>(sums, left, right);
    hopper::wait_for<1>();
    release(frees);
  }

  template <class... Results>
  FMHA_DEVICE void finish(Results&... results) {
    hopper::wait_for<0>(results...);
    release(0);
  }

  // For a warpgroup that has no rows.
  FMHA_DEVICE void skip(int slots) {
#pragma unroll 1
    for (; slots > 0; --slots) ring_.release(take());
    released_ = taken_;
  }

 private:
  FMHA_DEVICE void release(int next) {
#pragma unroll 1
    for (; owed_ > 0; --owed_) ring_.release(released_.next());
    owed_ = next;
  }

  const sm90::Ring<Slots>& ring_;
  Slot taken_;
  Slot released_;
  int owed_ = 0;
};

// Kernel::Shared has an `init` for all its barriers.
template <class Kernel>
FMHA_DEVICE void run_roles(const sliced::WgmmaParams& params) {
  auto& shared = sm90::shared_storage<typename Kernel::Shared>();
  const int warp = warp_index();
  let_next_kernel_start();
  if (warp == 0) {
    if (sm90::elect_one()) shared.init();
    sm90::fence_barrier_init();
  }
  __syncwarp();
  sync_block();
  wait_for_earlier_kernel();
  constexpr int kLoaders = Kernel::Loaders::kWarps;
  if (warp >= 2 * kLoaders) {
    sm90::claim_registers<Kernel::kConsumerRegisters>();
    Kernel::consume(params, shared);
  } else if constexpr (kLoaders < kGroupWarps) {
    sm90::give_up_registers<Kernel::kLoaderRegisters>();
    if (warp < kLoaders) return Kernel::load(params, shared);
    Kernel::plan(params, shared);
  } else if (warp < kLoaders) {
    sm90::give_up_registers<Kernel::kLoaderRegisters>();
    Kernel::load(params, shared);
  } else {
    sm90::give_up_registers<512 - 2 * Kernel::kConsumerRegisters - Kernel::kLoaderRegisters>();
    Kernel::plan(params, shared);
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
