#include "sliced/backward_plan.hpp"

#include <algorithm>

#include "decode/tiling.hpp"
#include "sliced/families.hpp"

namespace fmha::kernels::sliced {
namespace {

// The records of a round, for each SM: enough that its launches have many waves.
constexpr int64_t kRoundBytesPerSm = 4 << 20;
// About what L2 keeps of the sums of dK. Lists scatter over all of a head's, so larger ones are
// added to a part of their columns at a time, at the price of reading the records once for each
// part. Every round then brings all the sums through L2, so rounds are longer.
constexpr int64_t kCachedFloatsPerSm = 64 << 10;
constexpr int64_t kLongRoundBytesPerSm = 16 << 20;
// Where rows see few blocks of keys, many runs are under way at once. This keeps their Q and dO in
// L2.
constexpr int64_t kRunRowsPerBlock = 192;
// The fewest of a launch whose items have several records, or several blocks of a list.
constexpr int64_t kRecordWaves = 12;
constexpr int64_t kListWaves = 4;
constexpr int kEndsPerSm = 16;  // blocks

// The most blocks of keys that so many neighbouring rows see.
int span_of(const schedule::Tiling& tiling, const schedule::Bounds& bounds, int rows) {
  if (tiling.all_blocks != 0) return tiling.all_blocks;
  const MaskLimits& hull = bounds.lengths.mask;
  const int keys = tiling.block.value();
  const int64_t seen = int64_t{hull.left} + hull.right + (rows - 1) / tiling.packed + 2;
  return static_cast<int>(std::clamp<int64_t>((seen + keys - 1) / keys + 1, 1,
                                              std::max(ceil_div(bounds.keys.longest, keys), 1)));
}

// The fewest, and as even as panels allow.
Parts parts_of(int columns, int widest) {
  const int count = ceil_div(columns, widest);
  const int panels = ceil_div(columns, std::max(count, 1) * kPanelColumns);
  return {count, panels * kPanelColumns};
}

bool sees_every_key(const schedule::Bounds& bounds) {
  const Band band = bounds.longest();
  return !bounds.ragged && band.rows > 0 && band.first_column(0) == 0 &&
         band.end_column(band.rows - 1) == band.columns;
}

}  // namespace

double backward_cost(const Instance& instance, const fmha_problem& problem, const Gpu& /*gpu*/) {
  const schedule::Bounds bounds(problem);
  const schedule::Tiling tiling = decode::packed_tiling(instance, problem, bounds);
  return static_cast<double>(most_tiles(tiling, bounds)) * instance.rows *
         span_of(tiling, bounds, instance.rows) * instance.keys / instance.speed;
}

BackwardPlan::BackwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
                           Workspace& workspace, Design design)
    : instance_(instance),
      problem_(problem),
      gpu_(gpu),
      design_(design),
      scheduler_(schedule::Bounds(problem).without_form(), gpu),
      sinks_(problem, gpu, workspace) {
  gpu.machine->load(instance.before);
  gpu.machine->load(instance.after);
  schedule::Tiling tiling = decode::packed_tiling(instance, problem, scheduler_.bounds());
  tiling.in_order = true;
  tiling.workers = gpu.sm_count;
  const schedule::Planned planned = scheduler_.add(tiling, workspace);
  params_.row_grid.schedule = planned.schedule;
  positions_ = planned.positions;
  constexpr uint32_t kGeneral = kVariantFeatures | FMHA_FEATURE_MASKS | FMHA_FEATURE_DBIAS;
  params_.is_plain =
      !backends::is_fp8(problem.input_type) && (features_needed(problem, false) & kGeneral) == 0;
  lay_out_columns();
  lay_out_rounds(tiling, workspace);
  const int64_t rows = problem.b * problem.h * problem.s;
  deltas_ = workspace.reserve<float>(problem.write_dsinks != 0 ? 0 : rows);
  far_lse_ = workspace.reserve<Lse>(rows);
  key_sums_ =
      workspace.reserve<float>(params_.stores_keys ? 0 : params_.key_rows * params_.row_floats);
  counters_ = workspace.reserve<Counters>(1);
}

void BackwardPlan::run(const Buffers& buffers, void* stream) const {
  BackwardParams params{};
  run_with(params, buffers, stream);
}

void BackwardPlan::run_with(BackwardParams& params, const Buffers& buffers, void* stream) const {
  params = params_;
  describe_backward(problem_, scheduler_.bounds(), buffers, params);
  params.lists = KeyLists(problem_, buffers);
  params.deltas = problem_.write_dsinks != 0 ? sinks_.deltas(buffers) : deltas_.in(buffers);
  params.far_lse = far_lse_.in(buffers);
  params.records = records_.in(buffers);
  params.key_sums = key_sums_.in(buffers);
  params.counters = counters_.in(buffers);
  const auto launch = [&](const Kernel& kernel, int64_t items, bool stays = false) {
    params.row_grid.blocks = static_cast<int>(
        std::min<int64_t>(items, stays || gpu_.limited ? gpu_.sm_count : kMaxLength));
    gpu_.machine->launch(kernel, params.row_grid.blocks, &params, stream,
                         stays ? Start::kEarly : Start::kAfter);
  };
  const int64_t for_keys =
      std::min<int64_t>((params.key_rows + 7) / 8, int64_t{kEndsPerSm} * gpu_.sm_count);
  scheduler_.run(buffers, {&params.row_grid.schedule}, stream);
  launch(instance_.before, std::max<int64_t>(positions_, for_keys));
  for (; params.first_tile < positions_; params.first_tile += round_tiles_) {
    params.tiles = std::min(round_tiles_, positions_ - params.first_tile);
    const int64_t of_queries = int64_t{params.tiles} * params.key_parts.count;
    const int64_t of_keys = int64_t{ceil_div(params.tiles, params.run_tiles)} *
                            ceil_div(params.run_span, params.own_blocks) * params.parts();
    launch(instance_.main, int64_t{params.tiles} * params.makers, design_.stays);
    launch(instance_.after, of_queries + of_keys, design_.stays);
  }
  params.finishes = true;
  if (!params.stores_keys) launch(instance_.before, for_keys);
  sinks_.run(problem_, buffers, params.far_lse, stream);
}

std::string BackwardPlan::report() const {
  return "rounds of P and dS: " + std::to_string(ceil_div(positions_, round_tiles_));
}

void BackwardPlan::lay_out_columns() {
  const auto dim = static_cast<int>(problem_.d);
  const int own_value_dim = problem_.v_in_k != 0 ? 0 : static_cast<int>(problem_.d_v);
  params_.v_in_k = problem_.v_in_k != 0;
  params_.key_parts = parts_of(dim, design_.widest_part);
  params_.value_parts = parts_of(own_value_dim, design_.widest_part);
  params_.key_rows = problem_.b * problem_.h_k * problem_.s_k;
  params_.dk_floats = ceil_div(dim, kPanelColumns) * kPanelColumns;
  params_.row_floats = params_.dk_floats + ceil_div(own_value_dim, kPanelColumns) * kPanelColumns;
  // Turns would leave all but one part idle.
  params_.by_parts = problem_.topk > 0 && problem_.deterministic == 0 &&
                     problem_.s_k * params_.row_floats > kCachedFloatsPerSm * gpu_.sm_count;
}

// `fitting` tiles have room in a round.
void BackwardPlan::lay_out_runs(const schedule::Tiling& tiling, int fitting) {
  const schedule::Bounds& bounds = scheduler_.bounds();
  const int of_head = std::max(tiling.tiles(bounds.longest()), 1);
  if (problem_.topk > 0) {
    params_.run_tiles = tiling.packed.value() / instance_.rows;
  } else if (of_head <= std::min(design_.most_run_rows / instance_.rows, fitting / 2)) {
    params_.run_tiles = of_head;
    params_.stores_keys = true;
    params_.clears_keys = !sees_every_key(bounds);
  } else {
    const auto rows = static_cast<int>(std::clamp<int64_t>(
        kRunRowsPerBlock * params_.span, design_.least_run_rows, design_.most_run_rows));
    params_.run_tiles = std::min({of_head, rows / instance_.rows, fitting});
  }
  params_.run_span = span_of(tiling, bounds, params_.run_tiles * instance_.rows);
  params_.in_turns = problem_.deterministic != 0 && !params_.stores_keys;
}

// The rounds have whole runs, and about the same size.
void BackwardPlan::lay_out_rounds(const schedule::Tiling& tiling, Workspace& workspace) {
  const int64_t record_values =
      int64_t{planes_of(static_cast<Element>(instance_.type))} * instance_.rows * instance_.keys;
  const int64_t room = (params_.by_parts ? kLongRoundBytesPerSm : kRoundBytesPerSm) * gpu_.sm_count;
  params_.span = span_of(tiling, scheduler_.bounds(), instance_.rows);
  const auto fitting =
      static_cast<int>(std::max<int64_t>(room / (2 * record_values * params_.span), 1));
  lay_out_runs(tiling, fitting);
  const int runs = std::max(ceil_div(positions_, params_.run_tiles), 1);
  const int rounds = ceil_div(runs, std::max(fitting / params_.run_tiles, 1));
  round_tiles_ = ceil_div(runs, rounds) * params_.run_tiles;
  const int overhang = params_.stores_keys && scheduler_.has_table() ? params_.run_tiles - 1 : 0;
  const int64_t records = int64_t{std::min(round_tiles_ + overhang, positions_)} * params_.span;
  if (records > kMaxLength / kMostParts)
    throw Unsupported("a query's heads have too many scores together; lower -topk or -h");
  const auto share = [&](int64_t work, int64_t waves, int most) {
    return static_cast<int>(std::clamp<int64_t>(work / (waves * gpu_.sm_count), 1, most));
  };
  params_.makers = ceil_div(params_.span, share(records, kRecordWaves, design_.own_records));
  // A query's blocks share its rows. In turns, though, few queries are under way at once.
  params_.own_blocks = problem_.topk > 0 && !params_.in_turns
                           ? share(records * params_.parts(), kListWaves, design_.own_blocks)
                           : 1;
  records_ = workspace.reserve<uint16_t>(records * record_values);
}

const Family kBackwardFamily = {"P and dS through memory, sliced heads", FMHA_BACKWARD,
                                portable::kTier + 2, backward_cost, make_plan<BackwardPlan>};

}  // namespace fmha::kernels::sliced
