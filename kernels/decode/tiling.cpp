#include "decode/tiling.hpp"

#include <algorithm>
#include <string>

#include "decode/params.hpp"
#include "runtime/shapes.hpp"

namespace fmha::kernels::decode {
namespace {

constexpr float kMostBytesPerSm = 29'300;  // that its stages draw while all SMs do
constexpr float kCopyTime = 0.6F;          // of a block of keys
constexpr float kSliceTime = 0.3F;         // for a warp's strip and 16 keys, at d = 128
constexpr float kWideningTime = 0.1F;      // likewise
constexpr float kSharedSmTime =
    1.2F;  // a block's time for a step beside another, over a lone one's
constexpr float kCrowdedShare = 0.7F;  // the least of a full wave's time that a later one takes
constexpr float kTileTime = 2;         // to start and to end
constexpr float kArrivalTime = 1.2F;
constexpr float kCombineTime = 0.8F;   // of kFanIn splits of a row in each team
constexpr float kPartialTime = 0.25F;  // for an SM to leave a row in each team
constexpr float kSecondLaunchTime = 3.8F;
constexpr int kPartialsPerWorker = 4;
constexpr int kWarpsPerSm = 8;  // that its registers hold

float own_combine_time(const Instance& instance, int rows, int splits) {
  return kArrivalTime + kCombineTime * static_cast<float>(ceil_div(rows, teams_of(instance)) *
                                                          ceil_div(splits, kFanIn));
}

int packed_rows(const Instance& instance, const fmha_problem& problem, int queries) {
  if (problem.topk > 0) queries = std::min(queries, 1);
  return static_cast<int>(std::min<int64_t>(queries * (problem.h / problem.h_k), instance.rows));
}

}  // namespace

schedule::Tiling packed_tiling(const Instance& instance, const fmha_problem& problem,
                               const schedule::Bounds& bounds) {
  const int unit = problem.topk > 0 ? instance.rows : 1;
  const int64_t group = (problem.h / problem.h_k + unit - 1) / unit * unit;
  if (std::max(bounds.queries.longest, 1) > kMaxLength / group || problem.topk > kMaxLength) {
    throw Unsupported("-topk, and s times the " + std::to_string(group) +
                      " rows of a query, must each be at most " + std::to_string(kMaxLength));
  }
  return {.size = instance.rows,
          .block = Divisor(instance.keys),
          .heads = static_cast<int>(problem.h_k),
          .packed = Divisor(static_cast<int>(group)),
          .all_blocks = ceil_div(static_cast<int>(problem.topk), instance.keys)};
}

int64_t bytes_per_key(const fmha_problem& problem) {
  if (problem.fp8_latent != 0) return FMHA_LATENT_ROW_BYTES;
  return (problem.d + (problem.v_in_k != 0 ? 0 : problem.d_v)) * key_bytes(problem);
}

// Data that is read once need not displace what L2 holds, and so spares writing that back. But on
// an H100 it then streams 3% slower, which outweighs the saving in a long stream.
bool gains_by_evicting_first(const fmha_problem& problem, int64_t keys) {
  constexpr double kMostBytes = 250e6;
  return static_cast<double>(keys) * static_cast<double>(problem.h_k * bytes_per_key(problem)) <=
         kMostBytes;
}

// With `indexed` the rows in use are not known.
int pages_to_prefetch(const fmha_problem& problem, const schedule::Bounds& bounds) {
  if (problem.page_rows == 0 || problem.indexed != 0 || problem.table_stride > kMostPrefetched)
    return 0;
  const int64_t entries = (bounds.sequences - 1) * problem.table_stride +
                          (bounds.keys.longest + problem.page_rows - 1) / problem.page_rows;
  return entries <= kMostPrefetched ? static_cast<int>(entries) : 0;
}

int most_rows(const Instance& instance, const fmha_problem& problem,
              const schedule::Bounds& bounds) {
  return packed_rows(instance, problem, bounds.queries.longest);
}

schedule::Tiling tiling_of(const Instance& instance, const fmha_problem& problem,
                           const schedule::Bounds& bounds, const Gpu& gpu) {
  const auto real = [](auto value) { return static_cast<float>(value); };
  const int per_sm =
      gpu.limited ? 1 : std::clamp(kWarpsPerSm * gpu.lanes / instance.main.threads, 1, 2);
  const int rows = packed_rows(instance, problem, schedule::Likely(bounds).band.rows);
  const int slices = ceil_div(ceil_div(rows, kStripRows) * instance.keys, instance.rows);
  const float slice = kSliceTime + (key_bytes(problem) == 1 ? kWideningTime : 0);
  const float lone_step =
      kCopyTime + slice * real(slices * (128 + instance.head_dim)) / 256 / real(instance.speed);
  const int64_t step_bytes = instance.keys * bytes_per_key(problem);
  const float paired_step = lone_step * (per_sm > 1 ? kSharedSmTime : 1);
  const float step = std::max(
      real(step_bytes * per_sm) / std::min(gpu.bytes_per_sm, kMostBytesPerSm), paired_step);
  const int workers = per_sm * gpu.sm_count;
  const bool forced = problem.num_splits > 0;
  schedule::Tiling tiling = packed_tiling(instance, problem, bounds);
  tiling.team = tiling.heads;
  tiling.workers = workers;
  tiling.costs = {.step = step,
                  .lone_step = lone_step,
                  .paired_step = paired_step,
                  .tile = kTileTime,
                  .split = kPartialTime * real(per_sm * ceil_div(rows, teams_of(instance))),
                  .combine = kCombineTime / kFanIn,
                  .arrival = std::min(own_combine_time(instance, rows, 1), kSecondLaunchTime) -
                             kCombineTime / 2};
  tiling.most_splits = forced ? problem.num_splits : workers;
  tiling.forced_splits = forced;
  tiling.equal_splits = true;
  tiling.most_partials = forced ? kMaxLength : kPartialsPerWorker * workers;
  tiling.grain = 0.8F;
  tiling.row_weight = 64;  // so that a prefill runs beside decodes, and not after them
  // The blocks of a later wave start wherever others end, and so crowd some SMs while others idle.
  if (most_tiles(tiling, bounds) * tiling.heads > workers) {
    tiling.costs.paired_step = std::max(paired_step, kCrowdedShare * step);
    tiling.costs.lone_step = std::max(lone_step, kCrowdedShare * step);
  }
  if (problem.batch_invariant != 0 && !forced) {
    constexpr int kGain = 4;  // with 8 KV heads: 4 splits of 32 blocks, and 32 of 2,048
    fix_splits(tiling, kGain, std::clamp(kFixedWorkers / tiling.heads, 1, 4 * kFanIn), bounds);
  }
  if (bounds.ragged && !needs_second_launch(instance, most_rows(instance, problem, bounds),
                                            likely_splits(tiling, bounds))) {
    tiling.costs.arrival = own_combine_time(instance, rows, 1) - kCombineTime / 2;
    tiling.costs.combine *= real(ceil_div(rows, teams_of(instance)));
  }
  return tiling;
}

int likely_splits(const schedule::Tiling& tiling, const schedule::Bounds& bounds) {
  if (tiling.forced_splits) return tiling.most_splits;
  if (tiling.fixed_gain != 0) return tiling.fixed_ways(bounds.longest());
  const int64_t tiles = std::max<int64_t>(most_tiles(tiling, bounds) * tiling.heads, 1);
  return std::min(static_cast<int>(tiling.workers / tiles),
                  tiling.seen_keys(bounds.longest()).count());
}

bool needs_second_launch(const Instance& instance, int rows, int splits) {
  return splits > 1 && own_combine_time(instance, rows, splits) > kSecondLaunchTime;
}

}  // namespace fmha::kernels::decode
