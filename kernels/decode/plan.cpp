#include <algorithm>
#include <string>

#include "decode/families.hpp"
#include "decode/params.hpp"
#include "decode/tiling.hpp"
#include "portable/setup.hpp"
#include "runtime/shapes.hpp"

namespace fmha::kernels::decode {
namespace {

using schedule::Bounds;

constexpr int64_t kMostSplits =
    1 << 24;  // of all tiles, so that the second launch's blocks fit an int

std::string refusal(const fmha_problem& problem) {
  const Bounds bounds(problem);
  const int64_t group = problem.h / problem.h_k;
  if (std::max(problem.k.row, problem.v.row) > kMaxLength)
    return "the rows of k and v must be at most 10^9 elements apart";
  if (bounds.queries.longest > kMaxLength / group)
    return "s * h / h_k must be at most " + std::to_string(kMaxLength);
  if (problem.batch_invariant != 0 && bounds.sequences > kMostSplits / kFixedWorkers)
    return "batch_invariant takes at most " + std::to_string(kMostSplits / kFixedWorkers) +
           " sequences";
  const auto tiles = static_cast<double>(
      most_tiles({.size = 2 * kStripRows, .packed = Divisor(static_cast<int>(group))}, bounds));
  if (tiles * static_cast<double>(problem.h_k) * std::max(problem.num_splits, 1) <= kMostSplits)
    return "";
  return "b * h_k * ceil(s * h / h_k / 32) * num_splits must be at most " +
         std::to_string(kMostSplits);
}

// Times count in what a strip of packed rows takes. A kernel for long queries spends a whole tile
// on each query head. It supposes that as many sequences as
// can have the most queries, and the others one.
bool excels(const fmha_problem& problem) {
  constexpr int64_t kLongTile = 128;
  constexpr double kLongTileTime = 2.5;
  constexpr double kCachedTileTime = 5;           // on the same matrix cores as this kernel
  if (problem.batch_invariant != 0) return true;  // the choice must not follow the bounds
  const Bounds bounds(problem);
  const int64_t group = problem.h / problem.h_k;
  const double tile_time =
      problem.cache_entries > 0 || problem.fp8_kv != 0 ? kCachedTileTime : kLongTileTime;
  const auto saved = [&](int64_t queries) {
    const int64_t strips = (queries * group + kStripRows - 1) / kStripRows;
    const int64_t long_tiles = (queries + kLongTile - 1) / kLongTile * group;
    return static_cast<double>(long_tiles) * tile_time - static_cast<double>(strips);
  };
  const int longest = bounds.queries.longest;
  const double long_ones =
      static_cast<double>(std::max<int64_t>(bounds.queries.total - bounds.sequences, 0)) /
      std::max(longest - 1, 1);
  // Without a cache, a sequence with few queries is likely to have few keys too.
  const double short_ones =
      problem.cache_entries > 0 || bounds.keys.total > 2 * bounds.queries.total
          ? bounds.sequences - long_ones
          : 0;
  return bounds.keys.total > 0 &&
         long_ones * saved(longest) + short_ones * saved(std::min(longest, 1)) > 0;
}

double cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  if (problem.batch_invariant != 0) return 1 / instance.speed;
  const Bounds bounds(problem);
  // A block that has its SM to itself leaves that idle while it starts and ends, and gains nothing
  // for rows that half its warps would hold.
  constexpr double kLoneTime = 1.15;
  constexpr double kStripTime = 0.06;  // products that its copies do not hide
  const schedule::Tiling tiling = tiling_of(instance, problem, bounds, gpu);
  const int rows = most_rows(instance, problem, bounds);
  const bool is_lone = tiling.workers <= gpu.sm_count && 2 * rows <= instance.rows;
  const int more_strips = std::clamp(ceil_div(rows, kStripRows) - 1, 0, 3);
  const double start_time = bounds.ragged ? 8 : 5;
  return start_time +
         estimate(tiling, bounds).time * (is_lone ? kLoneTime : 1) * (1 + kStripTime * more_strips);
}

// A table costs a launch. It can gain nothing where the batch is one sequence, or where even the
// longest has so few keys that it ends about as soon with no more than its even share of the
// blocks.
bool does_without_table(const schedule::Tiling& tiling, const Bounds& bounds) {
  constexpr float kBriefTime = 24;
  const Band longest = bounds.longest();
  const int64_t tiles = int64_t{bounds.sequences} * tiling.heads * tiling.tiles(longest);
  // Fewer rows than the longest has would want more fixed splits than it gets.
  if (tiling.fixed_gain != 0 && longest.rows * tiling.packed.value() > kStripRows) return false;
  if (bounds.sequences == 1 && tiling.tiles(longest) == 1) return true;
  const float share = static_cast<float>(tiles) / static_cast<float>(tiling.workers);
  return share <= 1 &&
         static_cast<float>(tiling.seen_keys(longest).count()) * share * tiling.costs.lone_step <=
             kBriefTime;
}

class DecodePlan final : public Plan {
 public:
  DecodePlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
             Workspace& workspace)
      : DecodePlan(instance, problem, gpu, workspace,
                   problem.topk > 0 ? Bounds(problem).without_form() : Bounds(problem)) {}

  void run(const Buffers& buffers, void* stream) const override {
    Params params = params_;
    describe(problem_, scheduler_.bounds(), buffers, params);
    const int element_bytes = key_bytes(problem_);
    params.keys = source_of(buffers.k, problem_.k, problem_.d, element_bytes);
    params.values = source_of(buffers.v, problem_.v, problem_.d_v, element_bytes);
    params.lists = KeyLists(problem_, buffers);
    params.v_in_k = problem_.v_in_k != 0;
    params.fp8_latent = problem_.fp8_latent != 0;
    params.follows_mover = buffers.follows_mover;
    params.is_followed = buffers.is_followed;
    params.partials = partials_.in(buffers);
    params.arrivals = combine_blocks_ == 0 ? arrivals_.in(buffers) : nullptr;
    params.positions = positions_.in(buffers);
    scheduler_.run(buffers, {&params.row_grid.schedule}, stream);
    if (buffers.follows_mover) {
      machine_.launch(instance_.main, params.row_grid.blocks, &params, stream, Start::kEarly);
    } else {
      scheduler_.launch(buffers, instance_.main, params.row_grid.blocks, &params, stream);
    }
    params.row_grid.blocks = combine_blocks_;
    machine_.launch(instance_.after, combine_blocks_, &params, stream, Start::kEarly);
  }

  void build_mask(const Buffers& buffers, void* stream) const override {
    scheduler_.build_mask(buffers, stream);
  }

  std::string report() const override {
    const schedule::Schedule& schedule = params_.row_grid.schedule;
    return (scheduler_.has_table()
                ? std::string("key splits: chosen on the device")
                : "key splits: up to " + std::to_string(schedule.uniform.splits.ways) + ", in " +
                      std::to_string(schedule.positions()) + " blocks") +
           (combine_blocks_ > 0 ? ", combined by a second launch" : "");
  }

 private:
  DecodePlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
             Workspace& workspace, const Bounds& bounds)
      : instance_(instance),
        problem_(problem),
        machine_(*gpu.machine),
        tiling_(tiling_of(instance, problem, bounds, gpu)),
        scheduler_(bounds, gpu, does_without_table(tiling_, bounds)) {
    // With no table the scheduler counts the partial results itself.
    if (tiling_.fixed_gain != 0 && !scheduler_.has_table()) tiling_.most_partials = kMaxLength;
    const schedule::Planned planned = scheduler_.add(tiling_, workspace);
    const Band longest = bounds.longest();
    const int blocks = tiling_.seen_keys(longest).count();
    const int rows = most_rows(instance, problem, bounds);
    params_.row_grid = portable::grid_of(planned, gpu);
    params_.partial_rows = rows;
    params_.prefetched_pages = pages_to_prefetch(problem, bounds);
    const Shapes shapes(problem);
    params_.half_pieces = !is_copyable(shapes.k) || !is_copyable(shapes.v) ||
                          (problem.d | problem.d_v) * key_bytes(problem) % 16 != 0;
    const int64_t keys =
        std::min(bounds.keys.total, int64_t{bounds.sequences} * blocks * instance.keys);
    params_.evict_first = tiling_.tiles(longest) <= 1 && gains_by_evicting_first(problem, keys);
    partials_ = workspace.reserve<float>(static_cast<uint64_t>(planned.partials) * rows *
                                         partial_floats(instance.value_dim));

    const int splits = scheduler_.has_table() ? likely_splits(tiling_, bounds)
                                              : planned.schedule.uniform.splits.ways;
    if (planned.partials == 0 || !needs_second_launch(instance, rows, splits)) {
      arrivals_ = workspace.reserve<schedule::Counter>(planned.partials);
      return;
    }
    machine_.load(instance.after);
    positions_ = workspace.reserve<int>(planned.partials);
    const int teams = teams_of(instance);
    // One team to a row combines in the order of the last block to arrive.
    params_.most_sharing = problem.batch_invariant != 0 ? 1 : teams;
    const int runs = ceil_div(rows, teams / teams_per_row(params_.most_sharing, splits));
    params_.runs_per_split = Divisor(ceil_div(runs, splits));
    combine_blocks_ = std::min(planned.partials * params_.runs_per_split.value(),
                               gpu.sm_count * (gpu.limited ? 1 : 8));
  }

  const Instance& instance_;
  const fmha_problem problem_;
  const Machine& machine_;
  schedule::Tiling tiling_;
  schedule::Scheduler scheduler_;
  Params params_{};
  int combine_blocks_ = 0;  // of the second launch
  Region<float> partials_;
  Region<schedule::Counter> arrivals_;
  Region<int> positions_;
};

}  // namespace

const Family kFamily = {"packed heads, split keys",
                        FMHA_FORWARD,
                        portable::kTier + 1,
                        cost,
                        make_plan<DecodePlan>,
                        refusal,
                        excels};
const Family kSlicedFamily = {"packed heads, split keys, sliced heads",
                              FMHA_FORWARD,
                              portable::kTier + 2,
                              cost,
                              make_plan<DecodePlan>,
                              refusal};

}  // namespace fmha::kernels::decode
