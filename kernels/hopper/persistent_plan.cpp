#include "hopper/persistent_plan.hpp"

#include <algorithm>

namespace fmha::kernels::hopper {
namespace {

constexpr int kMostConsumerWarps = 3 * kGroupWarps;

bool can_copy_bias(const fmha_problem& problem) {
  if (problem.bias_kind != FMHA_ELEMENTWISE_BIAS || problem.bias_columns == 0) return false;
  const auto can_copy = [&](const TensorShape& shape) {
    return is_copyable(shape) && (problem.sequence_count == 0 || can_be_ragged(shape));
  };
  const Shapes shapes(problem);
  // A store by the copy engine fills up its last 16 bytes.
  const bool copies_dbias = can_copy(shapes.dbias) && problem.bias_columns % 8 == 0;
  const bool has_dbias = problem.direction == FMHA_BACKWARD && problem.write_dbias != 0;
  return can_copy(shapes.bias) && (!has_dbias || copies_dbias);
}

}  // namespace

std::string refusal(const fmha_problem& problem) {
  const Shapes shapes(problem);
  std::vector<TensorShape> copied = {shapes.q, shapes.k, shapes.o};
  if (problem.v.column == 1) {
    copied.push_back(shapes.v);
  } else if (problem.v.row != 1) {
    return "v needs contiguous rows or columns";
  }
  if (problem.direction == FMHA_BACKWARD) {
    copied.insert(copied.end(), {shapes.d_o, shapes.dq, shapes.dk, shapes.dv});
  }
  for (const TensorShape& shape : copied) {
    if (!is_copyable(shape) || shape.columns * shape.element_bytes % 16 != 0) {
      return "the head dim and strides of " + std::string(shape.name) +
             " must be multiples of 16 bytes";
    }
    if (problem.sequence_count > 0 && shape.rows > 0 && shape.batch > 0 && !can_be_ragged(shape)) {
      return "the batch entries of " + std::string(shape.name) +
             " must be a whole number of rows apart";
    }
  }
  const int64_t tiles =
      problem.h * (problem.b * (problem.s + problem.s_k) / kGroupRows +
                   (problem.sequence_count > 0 ? problem.sequence_count : problem.b));
  if (tiles > kMostTiles) {
    return "b * h * (1 + (s + s_k) / 64) must be at most " + std::to_string(kMostTiles);
  }
  return "";
}

Costs costs_of(const Instance& instance, int scores, int depth, double task_cycles) {
  constexpr double kMultipliesPerCycle = 2048;
  constexpr double kBytesPerCycle = 40;  // between one SM and L2
  return {.step = scores * depth / kMultipliesPerCycle / instance.speed,
          .task = task_cycles,
          .part = instance.part_bytes / kBytesPerCycle};
}

PersistentPlan::PersistentPlan(const Instance& instance, const fmha_problem& problem,
                               const Gpu& gpu, const Design& design, Params& params)
    : instance(instance),
      shapes(problem),
      maps(problem.sequence_count > 0),
      copies_values_(design.strip_keys > 0) {
  gpu_machine().load(instance.main);
  Agenda agenda = make_agenda(problem, design, gpu.sm_count);
  records = agenda.records;
  gates = agenda.gates;
  partial_bytes_ = static_cast<uint64_t>(agenda.partials) * instance.part_bytes;

  Schedule& schedule = params.schedule;
  schedule.count = static_cast<int>(agenda.work.size());
  blocks_ = std::min(gpu.sm_count, schedule.count);
  // Work that others wait for must not go to a block that may not have started.
  schedule.dealt = agenda.records == 0 ? blocks_ : 0;
  agenda.work.emplace_back();
  schedule.list = tables.upload(*gpu.machine, agenda.work);
  schedule.claimed = tables.upload(
      *gpu.machine,
      std::vector<unsigned>(2 + 2 * agenda.gates + agenda.partials * kMostConsumerWarps));
  schedule.gates = reinterpret_cast<GateState*>(schedule.claimed + 2);
  schedule.arrivals = reinterpret_cast<unsigned*>(schedule.gates + agenda.gates);
  if (!agenda.strips.empty()) {
    const bool by_rows = problem.v.column == 1;
    value_copy = {.data = nullptr,
                  .stride = by_rows ? problem.v.row : problem.v.column,
                  .by_rows = by_rows ? 1 : 0,
                  .dim = static_cast<int>(problem.d_v),
                  .copy = nullptr,
                  .strips = tables.upload(*gpu.machine, agenda.strips),
                  .count = static_cast<int>(agenda.strips.size()),
                  .claimed = schedule.claimed + 1};
  }

  params.score = ScoreChanges::of(problem);
  params.dropout = Dropout::of(problem);
  params.copies_bias = can_copy_bias(problem) ? 1 : 0;
  params.heads = static_cast<int>(problem.h);
  params.tensor_rows = static_cast<int>(problem.s);
}

void PersistentPlan::bind(const fmha_buffers& buffers, int query_box, int key_box, Params& params) {
  maps.update(params.q, buffers.q, shapes.q, query_box);
  maps.update(params.k, buffers.k, shapes.k, key_box);
  if (!copies_values_) maps.update(params.v, buffers.v, shapes.v, key_box);
  if (params.copies_bias != 0) {
    maps.update(params.bias, buffers.bias, shapes.bias, query_box);
  }
  params.score.bind(buffers);
  params.dropout.bind(buffers);
  params.schedule.partials = static_cast<float4*>(buffers.workspace);
}

void PersistentPlan::launch(const void* params, void* stream) const {
  if (blocks_ > 0) gpu_machine().launch(instance.main, blocks_, params, stream);
}

}  // namespace fmha::kernels::hopper
