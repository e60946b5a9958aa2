#include <algorithm>
#include <bit>
#include <string>

#include "decode/families.hpp"
#include "decode/params.hpp"
#include "decode/splits.hpp"
#include "portable/setup.hpp"
#include "runtime/geometry.hpp"
#include "runtime/tables.hpp"

namespace fmha::kernels::decode {
namespace {

constexpr int64_t kMostParts = 1 << 24;  // so that the second launch's blocks fit an int

// Data that is read once need not displace what L2 holds, and so spares writing that back. But on
// an H100 it then streams 3% slower, which outweighs the saving past this many bytes.
constexpr double kMostEvictedFirst = 250e6;

std::string refusal(const fmha_problem& problem) {
  const int64_t group = problem.h / problem.h_k;
  if (std::max(problem.k.row, problem.v.row) > kMaxLength)
    return "the rows of k and v must be at most 10^9 elements apart";
  double tiles = 0;
  for (const fmha_sequence& one : distinct_sequences(problem)) {
    if (one.queries > kMaxLength / group)
      return "s * h / h_k must be at most " + std::to_string(kMaxLength);
    tiles += ceil_div(static_cast<int>(one.queries * group), 2 * kStripRows);
  }
  const int64_t copies = problem.h_k * (problem.sequence_count == 0 ? problem.b : 1);
  if (tiles * static_cast<double>(copies) * std::max(problem.num_splits, 1) <= kMostParts)
    return "";
  return "b * h_k * ceil(s * h / h_k / 32) * num_splits must be at most " +
         std::to_string(kMostParts);
}

// Times count in what a strip of packed rows takes. A kernel for long queries spends a whole tile
// on each query head, and needs a cache gathered first.
bool excels(const fmha_problem& problem) {
  constexpr int64_t kLongTile = 128;
  constexpr double kLongTileTime = 2.5;
  constexpr double kGatherTime = 12;
  const int64_t group = problem.h / problem.h_k;
  const double gather = problem.cache_entries > 0 && problem.v.column == 1 ? kGatherTime : 0;
  double saved = 0;
  for (const fmha_sequence& one : distinct_sequences(problem)) {
    const int64_t strips = (one.queries * group + kStripRows - 1) / kStripRows;
    const int64_t long_tiles = (one.queries + kLongTile - 1) / kLongTile * group;
    saved += static_cast<double>(one.keys) * (static_cast<double>(long_tiles) * kLongTileTime +
                                              gather - static_cast<double>(strips));
  }
  return saved > 0;
}

double cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  return cut_keys(instance, problem, gpu).time;
}

int partials_of(int splits) { return splits > 1 ? splits : 0; }

bool should_evict_first(const Cut& cut) {
  double bytes = 0;
  for (const RowTile& tile : cut.tiles) {
    if (tile.index > 0) return false;
    bytes += static_cast<double>(cut.copies) * tile.blocks * cut.block_bytes;
  }
  return bytes <= kMostEvictedFirst;
}

Source source_of(const fmha_strides& strides, int64_t columns, int element_bytes) {
  return {nullptr, strides.batch * element_bytes, strides.head * element_bytes,
          static_cast<uint32_t>(strides.row * element_bytes), static_cast<int>(columns)};
}

class DecodePlan final : public Plan {
 public:
  DecodePlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu)
      : gpu_(gpu), uniform_(problem.sequence_count == 0), setup_(instance, problem, gpu, params_) {
    Cut cut = cut_keys(instance, problem, gpu);
    std::ranges::stable_sort(cut.tiles, std::greater(), [](const RowTile& tile) {
      return ceil_div(tile.blocks, tile.splits);
    });
    for (const RowTile& tile : cut.tiles)
      partials_ += static_cast<uint64_t>(cut.copies) * partials_of(tile.splits);
    most_splits_ = cut.most_splits;

    const int element_bytes = backends::bytes_of(problem.input_type);
    params_.keys = source_of(problem.k, problem.d, element_bytes);
    params_.values = source_of(problem.v, problem.d_v, element_bytes);
    params_.cache = cache::Layout(problem);
    params_.kv_heads = Divisor(static_cast<int>(problem.h_k));
    params_.group = Divisor(params_.group_size);
    params_.partial_rows = cut.partial_rows;
    params_.evict_first = should_evict_first(cut);
    params_.grid = grid_of(cut, [](const RowTile& tile) { return tile.splits; });
    if (!cut.second_launch) {
      params_.arrivals = tables_.upload(*gpu.machine, std::vector<int>(partials_));
      return;
    }
    gpu.machine->load(instance.after);
    const int teams = teams_of(instance);
    params_.teams_per_row = std::min(
        static_cast<int>(std::bit_ceil<unsigned>(ceil_div(cut.most_splits, kFanIn))), teams);
    runs_ = grid_of(cut, [&](const RowTile& tile) {
      return tile.splits == 1
                 ? 0
                 : ceil_div(uniform_ ? cut.partial_rows : tile.rows, teams / params_.teams_per_row);
    });
  }

  uint64_t workspace_bytes() const override {
    return partials_ * params_.partial_rows * partial_floats(setup_.instance().head_dim) *
           sizeof(float);
  }

  void run(const fmha_buffers& buffers, void* stream) override {
    setup_.bind(buffers, params_);
    params_.keys.data = static_cast<const char*>(buffers.k);
    params_.values.data = static_cast<const char*>(buffers.v);
    params_.cache.bind(buffers);
    params_.partials = static_cast<float*>(buffers.workspace);
    if (params_.grid.blocks == 0) return;
    gpu_.machine->launch(setup_.instance().main, params_.grid.blocks, &params_, stream);
    if (runs_.blocks == 0) return;
    Params second = params_;
    second.grid = runs_;
    gpu_.machine->launch(setup_.instance().after, runs_.blocks, &second, stream);
  }

  std::string report() const override {
    return "key splits: up to " + std::to_string(most_splits_) + ", in " +
           std::to_string(params_.grid.count) + " blocks" +
           (runs_.blocks > 0 ? ", joined by a second launch" : "");
  }

 private:
  template <class Count>
  Grid grid_of(const Cut& cut, Count parts_in) {
    Grid grid{};
    std::vector<Part> parts;
    int earlier = 0;
    for (const RowTile& tile : cut.tiles) {
      const int count = parts_in(tile);
      grid.count += cut.copies * count;
      for (int part = 0; part < count && !uniform_; ++part)
        parts.push_back({tile.sequence, tile.index, part, tile.splits, earlier});
      earlier += partials_of(tile.splits);
    }
    grid.blocks = gpu_.limited ? std::min(grid.count, gpu_.sm_count) : grid.count;
    grid.table = tables_.upload(*gpu_.machine, parts);
    if (uniform_ && grid.count > 0) {
      grid.tiles = Divisor(static_cast<int>(cut.tiles.size()));
      grid.parts = Divisor(parts_in(cut.tiles.front()));
      grid.splits = cut.most_splits;
    }
    return grid;
  }

  Gpu gpu_;
  bool uniform_;
  Params params_{};
  portable::Setup setup_;
  Tables tables_;
  Grid runs_{};
  uint64_t partials_ = 0;
  int most_splits_ = 1;
};

}  // namespace

const Family kFamily = {"packed heads, split keys",
                        FMHA_FORWARD,
                        portable::kTier + 1,
                        cost,
                        make_plan<DecodePlan>,
                        refusal,
                        excels};

}  // namespace fmha::kernels::decode
