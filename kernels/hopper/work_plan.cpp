#include "hopper/work_plan.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace fmha::kernels::hopper {
namespace {

using schedule::Bounds;
using schedule::Planned;

// Batch entries that go through a shared bias together. More would push their K and V out of L2.
int bias_sharers(const fmha_problem& problem) {
  int sharers = problem.bias_kind == FMHA_ELEMENTWISE_BIAS && problem.bias.batch == 0 ? 4 : 1;
  while (problem.b % sharers != 0) --sharers;
  return sharers;
}

// The distances of the one-pass backward, in positions of its preprocessing. No work has to wait if
// it comes this far behind what it needs, and none can wait for a later ticket in a ring this long.
struct Distances {
  int64_t lead = 0;
  int64_t lag = 0;
  int64_t span = 0;
  int64_t ring = 0;

  Distances() = default;

  Distances(const Tilings& tilings, const Bounds& bounds, int64_t least_ring) {
    const Band likely = schedule::Likely(bounds).band;
    const int64_t swept = tilings.main.repeats;
    const int64_t of_gate = tilings.main.team * swept * tilings.side.tiles(bounds.longest());
    const double wave =
        static_cast<double>(tilings.main.workers * swept * tilings.side.tiles(likely)) /
        std::max(tilings.main.tiles(likely), 1);
    const auto waves = [&](double count) {
      return static_cast<int64_t>(std::min(count * wave, 1e8));
    };
    lead = waves(0.5);
    lag = waves(2);
    const int64_t others = lead + lag + of_gate + waves(0.5);
    span = std::max(of_gate + waves(1.5), (least_ring - others) / 2);
    ring = 2 * span + others;
  }
};

}  // namespace

WorkPlan::WorkPlan(const Tilings& tilings, const fmha_problem& problem, const Gpu& gpu, int warps,
                   int partial_bytes, Workspace& workspace, int64_t least_sum_bytes)
    : scheduler_(Bounds(problem), gpu) {
  const Bounds& bounds = scheduler_.bounds();
  const bool one_pass = tilings.design == Design::kOnePass;
  const bool backward = one_pass || tilings.design == Design::kTwoPass;
  const auto group = static_cast<int>(problem.h / problem.h_k);
  const int swept = tilings.main.repeats;
  list_.group = Divisor(group);
  list_.swept = Divisor(swept);
  list_.shares = backward ? group / swept : 1;
  list_.record_rows = Divisor(std::max(tilings.record_rows, 1));

  schedule::Tiling main = tilings.main;
  // A pattern can make a few tiles far longer than the rest, and those must start early.
  if (bounds.has_form && list_.shares == 1 && backward) main.mingled_waves = kMaxLength;
  Distances distances;
  bool rings_sums = false;
  if (one_pass) {
    // All queries may see a few keys, whose tile keeps its head's sums while many heads pass.
    const bool has_outliers =
        bounds.pattern.sink_keys != 0 || bounds.pattern.kind == FMHA_ELEMENT_MASK;
    distances =
        Distances(tilings, bounds, (has_outliers ? 3 : 1) * least_sum_bytes / tilings.sum_bytes);
    rings_sums = distances.ring < most_tiles(tilings.side, bounds) * problem.h;
    main.span_rows = tilings.side.size;
    main.most_span = rings_sums ? static_cast<int>(distances.span) : kMaxLength;
  }
  // A ring needs its users in the order of their places.
  const int sharers = rings_sums || list_.shares > 1 || tilings.design == Design::kPaged
                          ? 1
                          : bias_sharers(problem);
  const Planned tiles = scheduler_.add(main, workspace, sharers);
  Planned side{};
  if (tilings.design != Design::kForward)
    side = scheduler_.add(tilings.side, workspace, backward ? sharers : 1);
  list_.schedules[kMain] = tiles.schedule;
  list_.schedules[kSide] = side.schedule;
  side_positions_ = side.positions;
  blocks_ = std::min(
      main.workers, tiles.positions + (tilings.design == Design::kFp8Forward ? 0 : side.positions));
  list_.blocks = Divisor(std::max(blocks_, 1));
  list_.spread = blocks_ * 2 / 5 + 1;
  while (std::gcd(list_.spread, blocks_) > 1) ++list_.spread;
  if (backward) {
    records_ = static_cast<uint64_t>(side.tiles) * problem.h *
               ceil_div(tilings.side.size, tilings.record_rows);
  }

  list_.lead = static_cast<int>(distances.lead);
  list_.lag = static_cast<int>(distances.lag);
  list_.held_from = kMaxLength;
  list_.sum_ring =
      Divisor(rings_sums ? static_cast<int>(distances.ring) : std::max(side.positions, 1));
  sum_bytes_ = static_cast<uint64_t>(list_.sum_ring.value()) * tilings.sum_bytes;
  if (one_pass && !scheduler_.has_table()) {
    list_.lag += sharers * main.team * swept * side.schedule.uniform.tiles;
    list_.held_from = side.positions - tiles.schedule.uniform.span;
  }

  // No more tiles of keys than this are mingled, or are running.
  const int kv_tiles = list_.shares > 1 ? tiles.tiles * static_cast<int>(problem.h_k) : 0;
  const int longest = main.team * main.tiles(bounds.longest());
  const int share_ring = std::min(
      kv_tiles,
      longest + ceil_div(longest + (schedule::kMostMingledWaves + 1) * gpu.sm_count, list_.shares));
  list_.share_ring = Divisor(std::max(share_ring, 1));
  list_.side_partials = side.partials;
  const int partials = side.partials + tiles.partials + share_ring * list_.shares;
  partials_ = workspace.reserve(static_cast<uint64_t>(partials) * partial_bytes);

  const int gates =
      has_gates(tilings.design) ? bounds.sequences * (backward ? main : tilings.side).heads : 0;
  int counters = gates;
  const auto take = [&](int count) { return std::exchange(counters, counters + count); };
  list_.ticket_counters = take(2);
  list_.arrival_counters = take(partials * warps);
  list_.sum_counters = take(rings_sums ? side.positions : 0);
  list_.share_counters = take(kv_tiles);
  list_.peak_counters = tilings.has_peaks ? take(gates * Peaks::kCounters) : kNoCounter;
  counters_ = workspace.reserve<schedule::Counter>(counters);
}

WorkList WorkPlan::list(const Buffers& buffers, void* stream) const {
  WorkList list = list_;
  list.partials = partials_.in(buffers);
  list.counters = counters_.in(buffers);
  scheduler_.run(buffers, {&list.schedules[kMain], &list.schedules[kSide]}, stream);
  return list;
}

void WorkPlan::launch(const Buffers& buffers, const Kernel& kernel, const void* params,
                      void* stream) const {
  scheduler_.launch(buffers, kernel, blocks_, params, stream);
}

}  // namespace fmha::kernels::hopper
