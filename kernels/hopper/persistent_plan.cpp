#include "hopper/persistent_plan.hpp"

#include "hopper/families.hpp"

namespace fmha::kernels::hopper {
namespace {

bool can_copy_bias(const fmha_problem& problem) {
  if (problem.bias_kind != FMHA_ELEMENTWISE_BIAS || problem.bias_columns == 0) return false;
  const auto can_copy = [&](const TensorShape& shape) {
    return is_copyable(shape) && (problem.sequence_count == 0 || can_be_ragged(shape));
  };
  const Shapes shapes(problem);
  // A store by TMA fills up its last 16 bytes.
  const bool copies_dbias = can_copy(shapes.dbias) && problem.bias_columns % 8 == 0;
  const bool has_dbias = problem.direction == FMHA_BACKWARD && problem.write_dbias != 0;
  return can_copy(shapes.bias) && (!has_dbias || copies_dbias);
}

}  // namespace

std::string refusal(const fmha_problem& problem) {
  const std::string reason = tma_refusal(problem);
  return reason.empty() ? size_refusal(problem) : reason;
}

std::string size_refusal(const fmha_problem& problem) {
  const schedule::Bounds bounds(problem);
  const int64_t of_head =
      (bounds.queries.total + bounds.keys.total) / kGroupRows + bounds.sequences;
  const double tiles = static_cast<double>(problem.h) * static_cast<double>(of_head);
  if (tiles > kMostTiles) {
    return "b * h * (1 + (s + s_k) / 64) must be at most " + std::to_string(kMostTiles);
  }
  if (problem.h / problem.h_k > kMostGroupHeads)
    return "h / h_k must be at most " + std::to_string(kMostGroupHeads);
  return "";
}

RowPointer row_pointer(const void* data, const TensorShape& shape) {
  const fmha_strides& strides = shape.strides;
  const int64_t values = 2 / shape.element_bytes;  // in 16 bits
  return {static_cast<uint16_t*>(const_cast<void*>(data)), strides.batch / values,
          strides.head / values, strides.row / values};
}

Design design_of(const Instance& instance) {
  if (instance.family == &kBackwardFamily) return Design::kOnePass;
  if (instance.family == &kTwoPassFamily) return Design::kTwoPass;
  if (instance.family == &kPagedFamily) return Design::kPaged;
  return backends::is_fp8(instance.type) ? Design::kFp8Forward : Design::kForward;
}

double cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  if (problem.batch_invariant != 0) return 1 / instance.speed;
  const schedule::Bounds bounds(problem);
  const double start_time = bounds.ragged ? 15 : 8;
  const double cycles = tilings_of(design_of(instance), instance, problem, bounds, gpu).cycles;
  // Where it excels it competes with the decode family, whose estimate has no waste.
  const bool excels = instance.family->excels != nullptr && instance.family->excels(problem);
  if (excels) return start_time + cycles / kCyclesPerUs;
  constexpr double kPagedTime = 1.2;  // its loads and stores are slower where others could run
  const Design design = design_of(instance);
  const double waste = (bounds.has_form ? waste_of(design, instance, problem) : 1) *
                       (design == Design::kPaged ? kPagedTime : 1);
  const int64_t rows = problem.h * bounds.queries.total + problem.h_k * bounds.keys.total;
  const double memory = memory_cycles(problem, rows, gpu) * backends::bytes_of(instance.type) *
                        (problem.direction == FMHA_FORWARD ? 1 : 2);
  return start_time + overlapped(cycles * waste, memory) / kCyclesPerUs;
}

PersistentPlan::PersistentPlan(const Instance& instance, const fmha_problem& problem,
                               const Gpu& gpu, Workspace& workspace)
    : machine(*gpu.machine),
      instance(instance),
      problem(problem),
      shapes(problem),
      work(tilings_of(design_of(instance), instance, problem, schedule::Bounds(problem), gpu),
           problem, gpu, instance.main.threads / 32 - kGroupWarps, instance.partial_bytes,
           workspace) {}

void PersistentPlan::begin(const Buffers& buffers, int query_box, int key_box, Params& params,
                           void* stream) const {
  begin(buffers, params, stream);
  params.q = map(buffers.q, shapes.q, query_box);
  params.k = map(buffers.k, shapes.k, key_box);
  if (design_of(instance) != Design::kFp8Forward) params.v = map(buffers.v, shapes.v, key_box);
  params.copies_bias = can_copy_bias(problem) ? 1 : 0;
  if (params.copies_bias != 0) params.bias = map(buffers.bias, shapes.bias, query_box);
}

PatchMaps PersistentPlan::patch_maps(const Buffers& buffers) const {
  if (!uses_patches(design_of(instance), instance, problem)) return {};
  const auto of = [&](const void* data, const TensorShape& shape, int box_rows) {
    return make_patch_map(machine, data, shape, box_rows, problem.pattern_sizes[0]);
  };
  const bool backward = problem.direction == FMHA_BACKWARD;
  return {of(buffers.q, shapes.q, instance.rows), of(buffers.k, shapes.k, instance.keys),
          of(buffers.v, shapes.v, instance.keys),
          backward ? of(buffers.d_o, shapes.d_o, instance.rows) : TensorMap{},
          backward ? of(buffers.dq, shapes.dq, kGroupRows) : TensorMap{}};
}

void PersistentPlan::begin(const Buffers& buffers, Params& params, void* stream) const {
  params.list = work.list(buffers, stream);
  params.score = ScoreChanges::of(problem);
  params.score.bind(buffers);
  params.dropout = Dropout::of(problem);
  params.dropout.bind(buffers);
  params.lse = problem.write_lse != 0 || problem.direction == FMHA_BACKWARD ? buffers.lse : nullptr;
  params.sinks = problem.has_sinks != 0 ? buffers.sinks : nullptr;
  params.pattern = Pattern::of(problem);
  params.pattern.bind(buffers);
  params.heads = static_cast<int>(problem.h);
  params.tensor_rows = static_cast<int>(problem.s);
}

}  // namespace fmha::kernels::hopper
