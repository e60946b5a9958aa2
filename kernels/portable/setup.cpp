#include "portable/setup.hpp"

#include <algorithm>
#include <utility>

#include "runtime/geometry.hpp"

namespace fmha::kernels::portable {
namespace {

std::vector<Sequence> sequences_of(const fmha_problem& problem, int tile_rows) {
  std::vector<Sequence> sequences;
  int blocks = 0;
  for (const fmha_sequence& one : distinct_sequences(problem)) {
    const Band band = band_of(problem, one.queries, one.keys);
    sequences.push_back({static_cast<int>(sequences.size()), static_cast<int>(one.batch),
                         static_cast<int>(one.first_query), static_cast<int>(one.first_key), band,
                         blocks});
    blocks += ceil_div(band.rows, tile_rows);
  }
  return sequences;
}

}  // namespace

double cost(const Instance& instance, const fmha_problem& /*problem*/, const Gpu& /*gpu*/) {
  return 1 / instance.speed;
}

Tensor tensor_of(const fmha_strides& strides) {
  return {nullptr, strides.batch, strides.head, strides.row, strides.column};
}

void point(Tensor& tensor, const void* data) {
  tensor.data = static_cast<uint16_t*>(const_cast<void*>(data));
}

Setup::Setup(const Instance& instance, const fmha_problem& problem, Gpu gpu, Params& params)
    : instance_(instance),
      gpu_(std::move(gpu)),
      uniform_(problem.sequence_count == 0),
      batch_(static_cast<int>(problem.b)),
      wants_lse_(problem.write_lse != 0 || problem.direction == FMHA_BACKWARD),
      wants_dbias_(problem.write_dbias != 0),
      sequences_(sequences_of(problem, instance.rows)) {
  gpu_.machine->load(instance.main);
  params.q = tensor_of(problem.q);
  params.k = tensor_of(problem.k);
  params.v = tensor_of(problem.v);
  params.o = tensor_of(problem.o);
  params.sequences = uniform_ ? nullptr : tables_.upload(*gpu_.machine, sequences_);
  params.first = sequences_.front();
  params.heads = static_cast<int>(problem.h);
  params.group_size = static_cast<int>(problem.h / problem.h_k);
  params.row_grid = make_grid(Over::kRows, params.heads, params.group_size);
  params.tensor_rows = static_cast<int>(problem.s);
  params.dim = static_cast<int>(problem.d);
  params.value_dim = static_cast<int>(problem.d_v);
  params.score = ScoreChanges::of(problem);
  params.dropout = Dropout::of(problem);
  params.input_type = static_cast<Element>(problem.input_type);
  params.output_type = static_cast<Element>(problem.output_type);
}

void Setup::describe_backward(const fmha_problem& problem, BackwardParams& params) {
  params.d_o = tensor_of(problem.d_o);
  params.dq = tensor_of(problem.dq);
  params.dk = tensor_of(problem.dk);
  params.dv = tensor_of(problem.dv);
  params.dbias = tensor_of(problem.dbias);
  params.bias_columns = static_cast<int>(problem.bias_columns);
  params.key_grid = make_grid(Over::kKeys, static_cast<int>(problem.h_k), 1);
}

Grid Setup::make_grid(Over over, int heads, int sharing_heads) {
  const auto tiling_of = [&](const Sequence& sequence) {
    const int workers = 2 * gpu_.sm_count;
    return over == Over::kRows
               ? Tiling{sequence.band, batch_ * heads, instance_.rows, instance_.keys, workers}
               : Tiling{sequence.band.transposed(), batch_ * heads, instance_.keys, instance_.rows,
                        workers};
  };
  Grid grid{{}, nullptr, heads, 0};
  if (uniform_) {
    const Tiling tiling = tiling_of(sequences_.front());
    if (tiling.heads > 0 && tiling.tiles() > 0) grid.order = order_tiles(tiling, sharing_heads);
    grid.order.descending &= over == Over::kRows;
  } else {
    // Longest first. A sequence's tiles of keys all count as its first, which keeps their order.
    std::vector<std::pair<int, TileEntry>> ranked;
    for (const Sequence& sequence : sequences_) {
      const Tiling tiling = tiling_of(sequence);
      for (int tile = 0; tile < tiling.tiles(); ++tile) {
        ranked.push_back({tiling.steps(over == Over::kRows ? tile : 0), {sequence.index, tile}});
      }
    }
    std::stable_sort(ranked.begin(), ranked.end(),
                     [](const auto& a, const auto& b) { return a.first > b.first; });
    std::vector<TileEntry> table(ranked.size());
    std::transform(ranked.begin(), ranked.end(), table.begin(),
                   [](const auto& entry) { return entry.second; });
    grid.order = {heads, static_cast<int>(table.size()), heads, 0, false};
    grid.table = tables_.upload(*gpu_.machine, table);
  }
  grid.blocks = gpu_.limited ? std::min(grid.order.count(), gpu_.sm_count) : grid.order.count();
  return grid;
}

void Setup::bind(const fmha_buffers& buffers, Params& params) const {
  point(params.q, buffers.q);
  point(params.k, buffers.k);
  point(params.v, buffers.v);
  point(params.o, buffers.o);
  params.score.bind(buffers);
  params.dropout.bind(buffers);
  params.lse = wants_lse_ ? buffers.lse : nullptr;
  params.scales = is_narrow(params.input_type) ? buffers.scales : nullptr;
}

void Setup::bind_backward(const fmha_buffers& buffers, BackwardParams& params) const {
  bind(buffers, params);
  point(params.d_o, buffers.d_o);
  point(params.dq, buffers.dq);
  point(params.dk, buffers.dk);
  point(params.dv, buffers.dv);
  point(params.dbias, wants_dbias_ ? buffers.dbias : nullptr);
}

void Setup::launch(const Kernel& kernel, const Grid& grid, const void* params, void* stream) const {
  if (grid.blocks > 0) gpu_.machine->launch(kernel, grid.blocks, params, stream);
}

}  // namespace fmha::kernels::portable
