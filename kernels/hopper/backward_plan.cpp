#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "hopper/empty_plan.hpp"
#include "hopper/families.hpp"
#include "hopper/key_copy.hpp"
#include "hopper/persistent_plan.hpp"
#include "hopper/tiles.hpp"
#include "portable/repair_plan.hpp"
#include "runtime/geometry.hpp"

namespace fmha::kernels::hopper {
namespace {

constexpr int kConsumers = 2;

bool is_two_pass(const Instance& instance) { return instance.family == &kTwoPassFamily; }

// A tile of keys takes all its query heads, unless what it reads of them would not stay in L2. Then
// they are divided into equal shares, each of which makes a part of the tile.
int swept_heads(const fmha_problem& problem, int64_t bytes_per_row) {
  constexpr int64_t kCachedBytes = 8 << 20;  // several shares are in flight
  const int64_t group = problem.h / problem.h_k;
  int64_t heads = std::clamp<int64_t>(
      kCachedBytes / std::max<int64_t>(longest_of(problem).queries * bytes_per_row, 1), 1, group);
  while (group % heads != 0) --heads;
  return static_cast<int>(heads);
}

Design design_of(const Instance& instance, const fmha_problem& problem) {
  const int d = instance.head_dim;
  const int both = d + instance.value_dim;
  // Products over the head dim are twice as fast in 8 bits, and rows also come as bf16 copies.
  const bool narrow = backends::is_narrow(instance.type);
  const int score_depth = narrow ? both / 2 : both;
  if (!is_two_pass(instance)) {
    const double tile_cycles = 2000 + 40.0 * d;
    return {.passes = {{Job::kKeys, instance.keys, instance.rows,
                        costs_of(instance, instance.rows * instance.keys, score_depth + 3 * d,
                                 tile_cycles),
                        kConsumers}},
            .record_rows = instance.rows,
            .swept_heads = swept_heads(problem, int64_t{8} * d),
            .chores = true};
  }
  const double tile_cycles = 25.0 * both;
  const int keys = two_pass_keys(narrow);
  return {
      .passes = {{Job::kQueries, kTwoPassQueries, instance.keys,
                  costs_of(instance, kTwoPassQueries * instance.keys, score_depth + d, tile_cycles),
                  kConsumers * kGroupWarps},
                 {Job::kKeys, keys, instance.rows,
                  costs_of(instance, instance.rows * keys, score_depth + both, tile_cycles)}},
      .record_rows = instance.rows,
      .swept_heads = swept_heads(problem, narrow ? both * 3 / 2 : both)};
}

class BackwardPlan final : private BackwardParams, public PersistentPlan {
 public:
  BackwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
               const Design& design)
      : BackwardParams(), PersistentPlan(instance, problem, gpu, design, *this) {
    BackwardParams& params = *this;
    params.swept_heads = design.swept_heads;
    params.value_dim = static_cast<int>(problem.d_v);
    params.dbias_columns = problem.write_dbias != 0 ? static_cast<int>(problem.bias_columns) : 0;
    params.gradient_scale = static_cast<float>(problem.scale) * params.dropout.rescale;
    params.lse_unit = std::numbers::ln2_v<float>;
    params.hidden_score = -HUGE_VALF;
    params.head_dim = static_cast<int>(problem.d);
    params.narrow_o = backends::is_narrow(problem.output_type) ? 1 : 0;
    far_bytes_ = is_narrow() ? 0 : problem.b * problem.h * problem.s * sizeof(Lse);
    if (portable::RepairPlan::is_needed(problem)) {
      params.overflowed = repair_.emplace(problem, gpu).flag();
    }
    if (is_two_pass(instance)) {
      if (is_narrow()) key_copy_.emplace(static_cast<Element>(instance.type), shapes.k, gpu);
      return;
    }
    if (is_narrow()) {
      params.peaks = tables.upload(*gpu.machine, std::vector<Peaks>(gates));
    } else {
      // LSE is where the product q . k starts from, so it is in that product's unit.
      params.lse_unit = static_cast<float>(problem.scale);
    }
    params.hidden_score = problem.scale < 0 ? HUGE_VALF : -HUGE_VALF;
  }

  uint64_t workspace_bytes() const override {
    return PersistentPlan::workspace_bytes() + (2 * padded_rows() + dq_floats()) * sizeof(float) +
           far_bytes_ + wide_row_bytes() + (key_copy_ ? key_copy_->bytes() : 0);
  }

 private:
  bool is_narrow() const { return backends::is_narrow(instance.type); }
  uint64_t padded_rows() const { return static_cast<uint64_t>(records) * instance.rows; }

  uint64_t dq_floats() const {
    const int panels = ceil_div(instance.head_dim, kPanelColumns);
    return is_two_pass(instance) ? 0
                                 : padded_rows() * panels * kPanelColumns / (is_narrow() ? 2 : 1);
  }

  uint64_t wide_row_bytes() const {
    const int columns = instance.head_dim + instance.value_dim;
    return is_narrow() ? padded_rows() * columns * sizeof(uint16_t) : 0;
  }

  void run(const fmha_buffers& buffers, void* stream) override {
    BackwardParams& params = *this;
    const bool two_pass = is_two_pass(instance);
    const int query_box = two_pass ? kTwoPassBox : instance.rows;
    bind(buffers, query_box, two_pass ? kTwoPassBox : instance.keys, params);
    maps.update(params.o, buffers.o, shapes.o, query_box);
    maps.update(params.d_o, buffers.d_o, shapes.d_o, query_box);
    maps.update(params.dq, buffers.dq, shapes.dq, two_pass ? kWarpRows : kGroupRows);
    maps.update(params.dk, buffers.dk, shapes.dk, kWarpRows);
    maps.update(params.dv, buffers.dv, shapes.dv, kWarpRows);
    if (params.copies_bias != 0 && params.dbias_columns > 0) {
      maps.update(params.dbias, buffers.dbias, shapes.dbias, kWarpRows);
    }
    params.q_rows = row_pointer(buffers.q, shapes.q);
    params.k_rows = row_pointer(buffers.k, shapes.k);
    params.v_rows = row_pointer(buffers.v, shapes.v);
    params.o_rows = row_pointer(buffers.o, shapes.o);
    params.d_o_rows = row_pointer(buffers.d_o, shapes.d_o);
    params.dbias_rows = row_pointer(buffers.dbias, shapes.dbias);
    params.lse = buffers.lse;
    params.dq_sums =
        static_cast<float*>(buffers.workspace) + PersistentPlan::workspace_bytes() / sizeof(float);
    params.statistics = params.dq_sums + dq_floats();
    params.wide_rows = reinterpret_cast<unsigned char*>(params.statistics + 2 * padded_rows());
    params.far_lse = reinterpret_cast<Lse*>(params.wide_rows);  // no problem has both
    params.input_scales = buffers.scales;
    if (key_copy_) {
      void* copy = params.wide_rows + wide_row_bytes();
      maps.update(params.wide_k, copy, key_copy_->shape(), kTwoPassBox);
      key_copy_->make(buffers.k, copy, stream);
    }
    launch(&params, stream);
    if (repair_) repair_->run(buffers, params.far_lse, stream);
  }

  uint64_t far_bytes_ = 0;
  std::optional<KeyCopy> key_copy_;
  std::optional<portable::RepairPlan> repair_;
};

// What fp16 sums of dQ add to one pass. Its chores search the keys for their peaks, each as many
// as there are for a row. Past 2^17 keys in a row, the sums would round too often.
double half_sum_cycles(const fmha_problem& problem, const Design& design, const Gpu& gpu) {
  constexpr double kSearchCycles = 1600;  // for a block of keys
  constexpr int kMostKeys = 1 << 17;
  double longest = 0;
  double all = 0;
  for (const Work& work : list_sequences(problem, design)) {
    const Band& band = work.band;
    if (std::min<int64_t>(band.columns, int64_t{band.high} - band.low + 1) > kMostKeys)
      return HUGE_VAL;
    const double cycles =
        kSearchCycles * std::floor(band.columns / (1.0 + work.records * design.record_rows));
    longest = std::max(longest, cycles);
    all += cycles * ceil_div(work.records, kChoreRecords) * static_cast<double>(problem.h);
  }
  return std::max(longest, all / gpu.sm_count);
}

// One pass also has its chores, and its sums of dQ go to memory and back twice, which bounds short
// sequences. The figures are fitted to an H100.
double cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  constexpr double kGateCycles = 9000;
  constexpr double kRecordCycles = 5200;
  constexpr double kMemoryBytesPerCycle = 1430;
  const Design design = design_of(instance, problem);
  const Agenda agenda = make_agenda(problem, design, gpu.sm_count);
  if (is_two_pass(instance)) return agenda.cycles;
  double work = agenda.cycles + kGateCycles + agenda.records * kRecordCycles / gpu.sm_count;
  if (backends::is_narrow(instance.type)) work += half_sum_cycles(problem, design, gpu);
  const double rows = static_cast<double>(agenda.records) * instance.rows;
  const auto keys = static_cast<double>(problem.b * problem.h_k * problem.s_k);
  const double memory = (26 * rows + 8 * keys) * instance.head_dim / kMemoryBytesPerCycle;
  return std::sqrt(std::hypot(work * work, memory * memory));
}

std::unique_ptr<Plan> plan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  if (has_no_scores(problem)) return plan_empty(problem);
  return std::make_unique<BackwardPlan>(instance, problem, gpu, design_of(instance, problem));
}

}  // namespace

const Family kBackwardFamily = {"wgmma, TMA", FMHA_BACKWARD, kTier, cost, plan, refusal};
const Family kTwoPassFamily = {"wgmma, TMA, two passes", FMHA_BACKWARD, kTier, cost, plan, refusal};

}  // namespace fmha::kernels::hopper
