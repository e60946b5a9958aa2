#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <string>

#include "decode/families.hpp"
#include "decode/tiling.hpp"
#include "hopper/empty_plan.hpp"
#include "latent/families.hpp"
#include "portable/setup.hpp"
#include "sm90/tensor_map.hpp"

namespace fmha::kernels::latent {
namespace {

using schedule::Bounds;
using schedule::Tiling;

bool gathers(const Instance& instance) { return (instance.features & FMHA_FEATURE_TOPK) != 0; }

// How many tiles read a key at about the same time, and so find it in L2.
float readers_of(const Tiling& tiling, const fmha_problem& problem, const Band& band) {
  const auto tiles = static_cast<float>(std::max(tiling.tiles(band), 1));
  if (problem.topk == 0) return tiles;
  const float listed = static_cast<float>(std::min<int64_t>(problem.topk, band.columns)) /
                       static_cast<float>(std::max(band.columns, 1));
  return std::max(tiles * listed, static_cast<float>(tiling.packed.value()) / kBlockRows);
}

// In microseconds.
Tiling latent_tiling(const Instance& instance, const fmha_problem& problem, const Bounds& bounds,
                     const Gpu& gpu) {
  constexpr float kColumnTime = 0.00125F;  // of a step's products at the tensor cores' peak
  constexpr float kTileTime = 3;
  constexpr float kPartialTime = 0.03F;  // for each row
  constexpr float kCombineTime = 0.02F;
  constexpr float kSecondLaunchTime = 4;
  constexpr int kPartialsPerWorker = 3;
  const auto real = [](auto value) { return static_cast<float>(value); };
  const int blocks = instance.rows / kBlockRows;
  const int workers = std::max(gpu.sm_count / blocks, 1);
  const float lone_step = kColumnTime * real(instance.head_dim + kValueDim) / real(instance.speed);
  const int64_t bytes = kKeys * decode::bytes_per_key(problem);
  Tiling tiling = decode::packed_tiling(instance, problem, bounds);
  const float streamed = real(bytes) / readers_of(tiling, problem, schedule::Likely(bounds).band) /
                         (gpu.bytes_per_sm * real(blocks));
  const int rows = std::min(decode::most_rows(instance, problem, bounds), kBlockRows);
  tiling.workers = workers;
  tiling.costs = {.step = std::max(streamed, lone_step),
                  .lone_step = lone_step,
                  .paired_step = lone_step,
                  .tile = kTileTime,
                  .split = kPartialTime * real(rows),
                  .combine = kCombineTime,
                  .arrival = kSecondLaunchTime};
  tiling.forced_splits = problem.num_splits > 0;
  tiling.most_splits = tiling.forced_splits ? problem.num_splits : workers;
  tiling.most_partials = tiling.forced_splits ? kMaxLength : kPartialsPerWorker * workers;
  tiling.equal_splits = true;
  tiling.grain = 0.8F;
  return tiling;
}

double latent_cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  constexpr double kIdleTime = 1.2;  // of a cluster whose second block has no rows
  const Bounds bounds(problem);
  const bool idles =
      instance.rows > kBlockRows && decode::most_rows(instance, problem, bounds) <= kBlockRows;
  const float time = estimate(latent_tiling(instance, problem, bounds, gpu), bounds).time;
  return (bounds.ragged ? 8 : 5) + time * (idles ? kIdleTime : 1);
}

// A table costs a launch, and gains nothing where all sequences have the same work.
bool needs_no_table(const fmha_problem& problem, const Bounds& bounds) {
  return bounds.queries.total >= int64_t{bounds.sequences} * bounds.queries.longest &&
         (problem.topk != 0 || bounds.sequences == 1);
}

// It takes the place of a table, where all sequences have about the same few tiles.
Deal deal_for(const Tiling& tiling, const fmha_problem& problem, const Bounds& bounds) {
  constexpr int kMostMembers = 8;     // beyond, a causal mask makes their work differ
  constexpr double kLeastBusy = 0.9;  // of the workers
  if (!bounds.ragged || needs_no_table(problem, bounds) || problem.topk != 0 ||
      tiling.forced_splits)
    return {};
  const int members = tiling.tiles(bounds.longest());
  const int64_t heads = int64_t{bounds.sequences} * tiling.heads;
  if (members == 0 || members > kMostMembers || heads > Deal::kMostHeads) return {};
  const int gangs = tiling.workers / members;
  const double fullness = members == 1 ? 1
                                       : static_cast<double>(bounds.queries.total) /
                                             bounds.sequences / bounds.queries.longest;
  const schedule::Costs& costs = tiling.costs;
  const int lead = static_cast<int>(std::ceil((costs.tile + costs.split) / costs.step));
  const int64_t most_steps = (heads + gangs) * (bounds.keys.longest / kKeys + 1 + lead);
  if (gangs * members * fullness < kLeastBusy * tiling.workers || most_steps > kMaxLength)
    return {};
  return {.exists = true,
          .gangs = Divisor(gangs),
          .ways = Divisor(std::max(gangs / static_cast<int>(heads), 1)),
          .members = Divisor(members),
          .lead = lead};
}

class LatentPlan final : public Plan {
 public:
  LatentPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
             Workspace& workspace)
      : instance_(instance),
        problem_(problem),
        machine_(*gpu.machine),
        tiling_(latent_tiling(instance, problem, Bounds(problem), gpu)),
        deal_(deal_for(tiling_, problem, Bounds(problem))),
        scheduler_(Bounds(problem), gpu, deal_.exists || needs_no_table(problem, Bounds(problem))) {
    const Bounds& bounds = scheduler_.bounds();
    const schedule::Planned planned = scheduler_.add(tiling_, workspace);
    // Blocks that stay load their next tile early, but take theirs in a fixed order.
    const bool stays = gpu.limited || has_like_tiles();
    const int scheduled = std::min(planned.positions, stays ? tiling_.workers : kMaxLength);
    const int partials = deal_.exists ? deal_.partials() : planned.partials;
    params_.row_grid = {planned.schedule, deal_.exists ? deal_.workers() : scheduled};
    params_.deal = deal_;
    params_.prefetched_pages = decode::pages_to_prefetch(problem, bounds);
    params_.run_rows = static_cast<int>(std::gcd(problem.page_rows, kKeys));
    params_.evict_first = tiling_.tiles(bounds.longest()) <= 1 &&
                          decode::gains_by_evicting_first(problem, bounds.keys.total);
    params_.partial_rows = decode::most_rows(instance, problem, bounds);
    partials_ = workspace.reserve<float>(static_cast<uint64_t>(partials) * params_.partial_rows *
                                         decode::partial_floats(kValueDim));
    splits_ = workspace.reserve<schedule::Found>(partials);
    if (partials == 0) return;
    machine_.load(instance.after);
    params_.most_sharing = kCombineWarps;
    const int most_blocks = gpu.sm_count * (gpu.limited ? 1 : kCombineBlocks);
    params_.runs_per_split =
        Divisor(std::max(most_blocks / partials, kCombineBlocks * instance.rows / kBlockRows));
    combine_blocks_ = std::min(partials * params_.runs_per_split.value(), most_blocks);
  }

  void run(const Buffers& buffers, void* stream) const override {
    Params params = params_;
    describe(problem_, scheduler_.bounds(), buffers, params);
    // A mean of codes fits fp16, which has three bits more than such an output.
    params.narrow_partials =
        problem_.fp8_kv != 0 && params.output_type == Element::kBf16 && !params.fp32_output;
    params.lists = KeyLists(problem_, buffers);
    params.is_followed = buffers.is_followed;
    params.partials = partials_.in(buffers);
    params.splits = splits_.in(buffers);
    params.keys = decode::source_of(buffers.k, problem_.k, problem_.d, key_bytes(problem_));
    if (!gathers(instance_)) map_keys(buffers, params);
    scheduler_.run(buffers, {&params.row_grid.schedule}, stream);
    const int blocks = params.row_grid.blocks;
    if (instance_.rows > kBlockRows) {
      machine_.launch(instance_.main, 2 * blocks, &params, stream, Start::kInPairs);
    } else if (buffers.follows_mover) {
      machine_.launch(instance_.main, blocks, &params, stream, Start::kEarly);
    } else {
      scheduler_.launch(buffers, instance_.main, blocks, &params, stream);
    }
    params.row_grid.blocks = combine_blocks_;
    machine_.launch(instance_.after, combine_blocks_, &params, stream, Start::kEarly);
  }

  std::string report() const override {
    if (deal_.exists || scheduler_.has_table()) return "key splits: chosen on the device";
    return "key splits: up to " + std::to_string(params_.row_grid.schedule.uniform.splits.ways);
  }

 private:
  bool has_like_tiles() const {
    if (problem_.topk != 0) return true;
    const Band band = scheduler_.bounds().longest();
    const int first = tiling_.steps(band, 0);
    const int last = tiling_.steps(band, std::max(tiling_.tiles(band) - 1, 0));
    return !scheduler_.has_table() && 8 * std::abs(first - last) <= std::max(first, last);
  }

  void map_keys(const Buffers& buffers, Params& params) const {
    const Shapes shapes(problem_);
    const TensorShape keys = stored(shapes.k, problem_);
    params.key_map = make_tensor_map(machine_, buffers.k, keys, params.run_rows, true);
    if ((instance_.features & FMHA_FEATURE_V_IN_K) == 0) {
      params.value_map =
          make_tensor_map(machine_, buffers.v, stored(shapes.v, problem_), params.run_rows, true);
    }
    params.entry_rows = static_cast<int>(batch_rows(keys));
  }

  const Instance& instance_;
  const fmha_problem problem_;
  const Machine& machine_;
  const Tiling tiling_;
  const Deal deal_;
  schedule::Scheduler scheduler_;
  Params params_{};
  int combine_blocks_ = 0;
  Region<float> partials_;
  Region<schedule::Found> splits_;
};

std::unique_ptr<Plan> plan_latent(const Instance& instance, const fmha_problem& problem,
                                  const Gpu& gpu, Workspace& workspace) {
  if (has_no_scores(problem)) return plan_empty(problem, *gpu.machine);
  return std::make_unique<LatentPlan>(instance, problem, gpu, workspace);
}

std::string row_refusal(const fmha_problem& problem) {
  const std::string reason = copy_refusal(stored(Shapes(problem).k, problem));
  return reason.empty() ? decode::kFamily.refusal(problem) : reason;
}

std::string box_refusal(const fmha_problem& problem) {
  if (problem.page_rows % kFedRows != 0) return "-page_block_size must be a multiple of 16";
  const Shapes shapes(problem);
  const TensorShape keys = stored(shapes.k, problem);
  const TensorShape values = stored(shapes.v, problem);
  if (!has_no_scores(problem) &&
      (!can_be_ragged(keys) || !can_be_ragged(values) || batch_rows(keys) != batch_rows(values))) {
    return "the batch entries of k and v must be the same whole number of rows apart";
  }
  return row_refusal(problem);
}

// Dispatch sees that an instance has what a problem needs, and this the reverse.
template <uint32_t Needed, std::string (*Refusal)(const fmha_problem&)>
std::string refusal_without(const fmha_problem& problem) {
  const uint32_t missing = Needed & ~features_needed(problem, false);
  for (const Feature& feature : kFeatureTable) {
    if ((feature.bit & missing) != 0) return "it is only for " + std::string(feature.refusal);
  }
  return Refusal(problem);
}

// Narrower heads would leave half its products idle.
bool is_wide(const fmha_problem& problem) {
  return std::max(problem.d, problem.d_v) > kValueDim / 2;
}

template <uint32_t Needed, std::string (*Refusal)(const fmha_problem&)>
constexpr Family family(const char* design) {
  return {design,      FMHA_FORWARD, portable::kTier + 3,
          latent_cost, plan_latent,  refusal_without<Needed, Refusal>,
          is_wide};
}

constexpr uint32_t kInKeys = FMHA_FEATURE_V_IN_K;

}  // namespace

const Family kBoxFamily = family<kInKeys, box_refusal>("wgmma, only V in K");
const Family kOwnValuesFamily = family<0, box_refusal>("wgmma, packed heads, split keys");
const Family kRowFamily = family<kInKeys, row_refusal>("wgmma, only V in K, gathered");
const Family kCodeFamily =
    family<kInKeys | FMHA_FEATURE_FP8_KV, row_refusal>("wgmma, only V in an fp8 K");
const Family kScaledFamily =
    family<FMHA_FEATURE_FP8_LATENT, row_refusal>("wgmma, only -kv_prec=fp8_ds_mla");

}  // namespace fmha::kernels::latent
