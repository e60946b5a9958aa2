// The cost model of the Hopper kernels. Its constants are fitted to an H100.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/shared_tile.hpp"
#include "hopper/work_plan.hpp"
#include "runtime/shapes.hpp"
#include "schedule/sharing.hpp"
#include "variant/features.hpp"

namespace fmha::kernels::hopper {
namespace {

using schedule::Bounds;
using schedule::Costs;
using schedule::Likely;
using schedule::Over;
using schedule::Takes;
using schedule::Tiling;

// `depth` is the sum of the head dims of a step's products, and `columns` that of a tile's outputs.
Tiling products(const Instance& instance, const Gpu& gpu, Over over, int size, int block, int depth,
                int columns, double tile_cycles) {
  constexpr double kMultipliesPerCycle = 2048;
  constexpr float kArrivalCycles = 1800;
  constexpr float kFloatsPerCycle = 10;  // between one SM and L2
  const auto step = static_cast<float>(size * block * depth / kMultipliesPerCycle / instance.speed);
  const float split = static_cast<float>(size * columns) / kFloatsPerCycle;
  return {
      .over = over,
      .size = size,
      .block = Divisor(block),
      .workers = gpu.sm_count,
      .costs = {step, step, step, static_cast<float>(tile_cycles), split, split, kArrivalCycles},
      .most_splits = kMostSplits,
      .most_partials = 2 * gpu.sm_count,
      .grain = 1.05F};
}

// A tile of every query head, with those of a KV head together.
void give_to_query_heads(Tiling& tiling, const fmha_problem& problem) {
  tiling.heads = static_cast<int>(problem.h);
  tiling.team = static_cast<int>(problem.h / problem.h_k);
}

// Its cycles are only those of the start.
Tilings forward(Design design, const Instance& instance, const fmha_problem& problem,
                const Gpu& gpu) {
  constexpr double kColdSteps = 2;  // to fill and drain the pipeline once
  Tilings tilings{design, products(instance, gpu, Over::kQueries, instance.rows, instance.keys,
                                   instance.head_dim + instance.value_dim, instance.value_dim + 8,
                                   0.2 * instance.rows * instance.value_dim)};
  give_to_query_heads(tilings.main, problem);
  tilings.main.in_patches = uses_patches(design, instance, problem);
  if (const int resident = resident_blocks(instance.rows); resident > 1 && !gpu.limited) {
    Costs& costs = tilings.main.costs;
    costs.step = costs.paired_step = costs.lone_step *= static_cast<float>(resident);
    tilings.main.workers *= resident;
    tilings.main.most_partials *= resident;
  }
  if (problem.num_splits == 1) tilings.main.most_splits = 1;
  tilings.cycles = kColdSteps * tilings.main.costs.step;
  if (design == Design::kFp8Forward) {
    tilings.side = {.over = Over::kSeenKeys,
                    .size = kStripBytes / instance.value_dim,
                    .block = Divisor(instance.keys),
                    .heads = static_cast<int>(problem.h_k),
                    .all_blocks = 1,
                    .in_order = true,
                    .workers = gpu.sm_count};
  }
  return tilings;
}

// A sequence with one tile for each KV head is bound by memory, and one with several by compute.
Tilings paged(const Instance& instance, const fmha_problem& problem, const Bounds& bounds,
              const Gpu& gpu) {
  constexpr float kMostBytesPerSm =
      31'700;                            // that its ring draws in a microsecond while all SMs do
  constexpr float kLoneStep = 0.85F;     // of a 16-bit tile with few rows, over a full one
  constexpr float kThinStep = 0.65F;     // likewise
  constexpr float kCombineCycles = 900;  // which is mostly latency
  constexpr int kFixedGain = 2;
  Tilings tilings = forward(Design::kPaged, instance, problem, gpu);
  Tiling& several = tilings.main;
  several.takes = Takes::kSeveralTiles;
  several.heads = static_cast<int>(problem.h_k);
  several.team = 1;
  several.packed = Divisor(static_cast<int>(problem.h / problem.h_k));
  several.row_weight = 0;
  several.most_partials = 4 * gpu.sm_count;

  Tiling& one = tilings.side = several;
  one.takes = Takes::kOneTile;
  one.team = one.heads;
  Costs& costs = one.costs;
  costs.lone_step = costs.paired_step =
      (backends::is_fp8(instance.type) ? 1 : kLoneStep) * costs.step;
  const auto bytes =
      static_cast<float>(instance.keys * (problem.d + problem.d_v) * key_bytes(problem));
  costs.step =
      std::max(bytes / std::min(gpu.bytes_per_sm, kMostBytesPerSm) * kCyclesPerUs, costs.lone_step);
  costs.split = costs.combine = kCombineCycles;
  one.grain = 0.8F;
  if ((instance.features & (kScoreChanges | FMHA_FEATURE_HEAD_SCALES)) == 0) {
    one.thin_rows = kThinRows;
    one.thin_gain = costs.lone_step - kThinStep * several.costs.step;
    if (one.is_thin(bounds.longest())) one = with_thin_tiles(one, 1);
  }
  if (problem.batch_invariant != 0) {
    for (Tiling* own : {&several, &one}) fix_splits(*own, kFixedGain, own->most_splits, bounds);
  }
  tilings.cycles += std::max(estimate(several, bounds).time, estimate(one, bounds).time);
  return tilings;
}

// A tile of keys takes all its query heads, unless what it reads of them would not stay in L2. Then
// they are divided into equal shares, each of which is a split of the tile. Gives the time.
double sweep_heads(Tiling& keys, const fmha_problem& problem, const Bounds& bounds,
                   int64_t bytes_per_row) {
  constexpr int64_t kCachedBytes = 8 << 20;  // several shares are in flight
  constexpr double kUncachedTime = 1.12;
  const Likely likely(bounds);
  const auto group = static_cast<int>(problem.h / problem.h_k);
  const auto sweeping = [&](int heads) {
    Tiling own = keys;
    own.never_empty = true;
    own.repeats = heads;
    own.heads = static_cast<int>(problem.h) / heads;
    if (heads < group) {
      own.most_splits = 1;
      own.costs.tile += own.costs.split + own.costs.combine;
    }
    return own;
  };
  auto cached = static_cast<int>(std::clamp<int64_t>(
      kCachedBytes / std::max<int64_t>(likely.band.rows * bytes_per_row, 1), 1, group));
  while (group % cached != 0) --cached;

  // Heads that go together would each take the blocks of all.
  if (bounds.pattern.differs_by_head()) {
    keys = sweeping(1);
    return estimate(keys, bounds).time;
  }

  // The tiles of a single wave go through the rows together, and so need no room in L2.
  const Tiling whole = sweeping(group);
  const bool one_wave =
      int64_t{likely.sequences} * whole.heads * whole.tiles(likely.band) <= keys.workers;
  const double whole_time = estimate(whole, bounds).time;
  const double shared_time = cached < group ? estimate(sweeping(cached), bounds).time : HUGE_VAL;
  const double penalty = cached == group || one_wave ? 1 : kUncachedTime;
  keys = shared_time < whole_time * penalty ? sweeping(cached) : whole;
  return std::min(shared_time, whole_time * penalty);
}

// What fp16 sums of dQ add to one pass. Its preprocessing searches the keys for their peaks, each
// record as many as there are for a row. Past 2^17 keys in a row, the sums would round too often.
double half_sum_cycles(const Bounds& bounds, const Band& likely, int record_rows, double positions,
                       const Gpu& gpu) {
  constexpr double kSearchCycles = 1600;  // for a block of keys
  constexpr int kMostKeys = 1 << 17;
  const Band longest = bounds.longest();
  if (std::min<int64_t>(longest.columns, int64_t{longest.high} - longest.low + 1) > kMostKeys)
    return HUGE_VAL;
  const double rows = std::max(ceil_div(likely.rows, record_rows), 1) * record_rows;
  return kSearchCycles * std::floor(likely.columns / (1 + rows)) *
         std::max(positions / gpu.sm_count, 1.0);
}

// A tile that adds to dQ in turn trails the one before it by some steps. Blocks draw tickets far
// more often than that, so the tiles of several heads go in turns. Gives the time that is lost.
double stagger(Tiling& keys, const Likely& likely) {
  constexpr double kLagSteps = 2;
  const int tiles = std::max(keys.tiles(likely.band), 1);
  const double steps = keys.steps(likely.band, tiles / 2);
  // Tiles that get shorter catch up with each other.
  const double apart = kLagSteps * std::max(keys.steps(likely.band, 0) / steps, 1.0);
  const double team =
      keys.workers * std::min(apart / steps, 1.0 * schedule::kMostMingledWaves / tiles);
  keys.team = std::clamp(static_cast<int>(std::lround(team)), 1, keys.heads);
  while (keys.heads % keys.team != 0) ++keys.team;
  return kLagSteps * std::min(tiles, keys.workers / keys.team) * keys.costs.step;
}

// Its sums of dQ go to memory and back twice, which bounds short sequences.
Tilings one_pass(const Instance& instance, const fmha_problem& problem, const Bounds& bounds,
                 const Gpu& gpu) {
  constexpr double kGateCycles = 9000;
  constexpr double kRecordCycles = 5200;
  constexpr double kMemoryBytesPerCycle = 1430;
  constexpr double kWindowTime = 1.4;
  const int d = instance.head_dim;
  const bool fp8 = backends::is_fp8(instance.type);
  const int end_rows = kEndRecords * instance.rows;
  Tilings tilings{Design::kOnePass,
                  products(instance, gpu, Over::kKeys, instance.keys, instance.rows,
                           (fp8 ? 4 : 5) * d, 2 * d, 2000 + 40.0 * d),
                  {.size = end_rows,
                   .heads = static_cast<int>(problem.h),
                   .all_blocks = 1,
                   .never_empty = true,
                   .in_order = true,
                   .has_scores = false,
                   .workers = gpu.sm_count},
                  instance.rows,
                  end_rows * ceil_div(d, kPanelColumns) * kPanelColumns * (fp8 ? 2 : 4),
                  fp8};
  tilings.main.has_halves = true;
  if (is_deterministic(instance)) {
    tilings.main.ascending = true;
    tilings.main.most_splits = 1;
  }
  tilings.main.in_patches = uses_patches(Design::kOnePass, instance, problem);
  const Likely likely(bounds);
  const double heads = static_cast<double>(problem.h) * likely.sequences;
  const double records = heads * std::max(ceil_div(likely.band.rows, instance.rows), 1);
  double work = sweep_heads(tilings.main, problem, bounds, int64_t{8} * d) + kGateCycles +
                records * kRecordCycles / gpu.sm_count;
  // Under a window each block is at other rows, and those of several heads do not stay in L2.
  if (!bounds.has_form && tilings.main.repeats > 1 &&
      bounds.lengths.mask.left < likely.band.columns / 2)
    work *= kWindowTime;
  if (is_deterministic(instance)) work += stagger(tilings.main, likely);
  if (fp8)
    work += half_sum_cycles(bounds, likely.band, instance.rows,
                            heads * tilings.side.tiles(likely.band), gpu);
  const auto keys = static_cast<double>(problem.h_k * bounds.keys.total);
  const double memory = (26 * records * instance.rows + 8 * keys) * d / kMemoryBytesPerCycle;
  tilings.cycles = overlapped(work, memory);
  return tilings;
}

Tilings two_pass(const Instance& instance, const fmha_problem& problem, const Bounds& bounds,
                 const Gpu& gpu) {
  const int d = instance.head_dim;
  constexpr double kGateCycles = 2500;
  constexpr float kArrivalCycles = 5000;  // the passes wait for each other too
  const int both = d + instance.value_dim;
  const double tile_cycles = std::max(25.0 * both, 5200.0);
  // Products over the head dim are twice as fast in fp8, and rows also come as bf16 copies.
  const bool fp8 = backends::is_fp8(instance.type);
  const int score_depth = fp8 ? both / 2 : both;
  const int keys = two_pass_keys(fp8);
  Tilings tilings{Design::kTwoPass,
                  products(instance, gpu, Over::kKeys, keys, instance.rows, score_depth + both,
                           both, tile_cycles),
                  products(instance, gpu, Over::kQueries, kTwoPassQueries, instance.keys,
                           score_depth + d, d, tile_cycles),
                  instance.rows};
  Tiling& queries = tilings.side;
  give_to_query_heads(queries, problem);
  queries.never_empty = true;  // keys that no row sees still need a record, for their hidden step
  queries.ends_launch = false;
  queries.costs.arrival = tilings.main.costs.arrival = kArrivalCycles;
  if (problem.write_dbias != 0) {
    queries.all_blocks =
        std::max(ceil_div(static_cast<int>(problem.bias_columns), instance.keys), 1);
  }
  // The second pass fills the first one's last wave.
  const schedule::Estimate first = estimate(queries, bounds);
  const double second = sweep_heads(tilings.main, problem, bounds, fp8 ? both * 3 / 2 : both);
  tilings.cycles = kGateCycles + std::max<double>(first.even + second, first.time);
  return tilings;
}

}  // namespace

bool uses_patches(Design design, const Instance& instance, const fmha_problem& problem) {
  return (design == Design::kForward || design == Design::kOnePass) && fits_patches(problem) &&
         takes_patches(instance.rows, instance.keys, instance.features);
}

// The host knows only a pattern's hull. This is how much more than the visible scores its tiles
// cover, where a row sees few of all the keys.
double waste_of(Design design, const Instance& instance, const fmha_problem& problem) {
  constexpr double kUnknownRun = 2048;  // of visible keys
  const Pattern pattern = Pattern::of(problem);
  const int rows = design == Design::kTwoPass ? kTwoPassQueries : instance.rows;
  const double border = rows + instance.keys;
  const int unit = pattern.unit.value();
  if (pattern.kind == FMHA_BLOCK_MASK && unit >= kWarpRows) {
    const auto met = [&](int size) { return 1 + 1.0 * (size - std::gcd(size, unit)) / unit; };
    return met(rows) * met(instance.keys);
  }
  if (uses_patches(design, instance, problem)) {
    const double side = 1 + static_cast<double>(kPatchWidth) / pattern.size;
    return side * side;  // what a smaller patch saves, its masks cost
  }
  if (pattern.kind == FMHA_NEIGHBOURS) {
    return std::min<double>(unit, pattern.size + border) / pattern.size *
           (1 + border / unit / pattern.size);
  }
  const double ends = border + rows;  // those blocks also need their masks
  if (pattern.sink_keys != 0) return 1 + ends / (pattern.left + 1.0);
  if (pattern.has_tensor() || pattern.kind == FMHA_ANSWERS) return 1 + ends / kUnknownRun;
  const int chunk = pattern.chunk.value();
  return pattern.has_chunks != 0 && chunk % rows != 0 ? 1 + ends / chunk : 1;
}

Tilings tilings_of(Design design, const Instance& instance, const fmha_problem& problem,
                   const Bounds& bounds, const Gpu& gpu) {
  if (design == Design::kOnePass) return one_pass(instance, problem, bounds, gpu);
  if (design == Design::kTwoPass) return two_pass(instance, problem, bounds, gpu);
  if (design == Design::kPaged) return paged(instance, problem, bounds, gpu);
  Tilings tilings = forward(design, instance, problem, gpu);
  tilings.cycles += estimate(tilings.main, bounds).time;
  return tilings;
}

}  // namespace fmha::kernels::hopper
