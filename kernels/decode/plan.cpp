#include <algorithm>
#include <cstdlib>
#include <string>

#include "decode/families.hpp"
#include "decode/params.hpp"
#include "decode/splits.hpp"
#include "portable/setup.hpp"
#include "runtime/geometry.hpp"
#include "runtime/tables.hpp"

namespace fmha::kernels::decode {
namespace {

constexpr int64_t kMostParts = 1 << 26;  // with their partial results, they fit an int
constexpr int kBlocksPerSm = 2;

std::string refusal(const fmha_problem& problem) {
  const int64_t group = problem.h / problem.h_k;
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

// In the time that one strip of packed rows takes, a kernel for long queries takes half a tile of
// one head. It also needs a cache gathered first.
bool excels(const fmha_problem& problem) {
  constexpr int64_t kLongTile = 128;
  constexpr int64_t kStripsPerLongTile = 2;
  constexpr int64_t kStripsPerGather = 16;
  const int64_t group = problem.h / problem.h_k;
  const int64_t gather = problem.cache_entries > 0 && problem.v.column == 1 ? kStripsPerGather : 0;
  double saved = 0;
  for (const fmha_sequence& one : distinct_sequences(problem)) {
    const int64_t strips = (one.queries * group + kStripRows - 1) / kStripRows;
    const int64_t long_tiles = (one.queries + kLongTile - 1) / kLongTile * group;
    saved += static_cast<double>(one.keys) *
             static_cast<double>(long_tiles * kStripsPerLongTile + gather - strips);
  }
  return saved > 0;
}

// Longest first.
std::vector<Part> parts_of(std::vector<RowTile> tiles) {
  std::ranges::stable_sort(tiles, std::greater(),
                           [](const RowTile& tile) { return ceil_div(tile.blocks, tile.splits); });
  std::vector<Part> parts;
  int partials = 0;
  for (const RowTile& tile : tiles) {
    for (int split = 0; split < tile.splits; ++split)
      parts.push_back({tile.sequence, tile.index, split, tile.splits, partials});
    partials += partials_of(tile.splits);
  }
  return parts;
}

class DecodePlan final : public Plan {
 public:
  DecodePlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu)
      : machine_(*gpu.machine), setup_(instance, problem, gpu, params_) {
    const bool uniform = problem.sequence_count == 0;
    const int copies = static_cast<int>(problem.h_k * (uniform ? problem.b : 1));
    std::vector<RowTile> tiles = tiles_of(problem, instance.rows, instance.keys);
    if (problem.num_splits == 0) {
      const int block_bytes = instance.keys * static_cast<int>(problem.d + problem.d_v) *
                              backends::bytes_of(problem.input_type);
      choose_splits(tiles, {copies, gpu.sm_count, (gpu.limited ? 1 : kBlocksPerSm) * gpu.sm_count,
                            block_bytes});
    }
    params_.splits = std::max(problem.num_splits, 1);
    for (const RowTile& tile : tiles) params_.splits = std::max(params_.splits, tile.splits);

    params_.read_once = true;
    for (RowTile& tile : tiles) {
      if (uniform || problem.num_splits > 0) tile.splits = params_.splits;
      params_.count += copies * tile.splits;
      partials_ += static_cast<uint64_t>(copies) * partials_of(tile.splits);
      if (tile.splits > 1) params_.partial_rows = std::max(params_.partial_rows, tile.rows);
      params_.read_once &= tile.index == 0;
    }
    params_.cache = cache::Layout(problem);
    params_.tiles = static_cast<int>(tiles.size());
    params_.kv_heads = static_cast<int>(problem.h_k);
    params_.blocks = gpu.limited ? std::min(params_.count, gpu.sm_count) : params_.count;
    if (!uniform) params_.parts = tables_.upload(machine_, parts_of(tiles));
    params_.arrivals = tables_.upload(machine_, std::vector<int>(partials_));
    if (const char* knob = std::getenv("KNOB")) params_.knob = std::atoi(knob);
    if (params_.knob & 2) params_.read_once = false;
  }

  uint64_t workspace_bytes() const override {
    return partials_ * params_.partial_rows * partial_floats(params_.value_dim) * sizeof(float);
  }

  void run(const fmha_buffers& buffers, void* stream) override {
    setup_.bind(buffers, params_);
    params_.cache.bind(buffers);
    params_.partials = static_cast<float*>(buffers.workspace);
    if (params_.blocks > 0)
      machine_.launch(setup_.instance().main, params_.blocks, &params_, stream);
  }

  std::string report() const override {
    return std::to_string(params_.count) + " blocks, with up to " + std::to_string(params_.splits) +
           " splits of the keys";
  }

 private:
  const Machine& machine_;
  Params params_{};
  portable::Setup setup_;
  Tables tables_;
  uint64_t partials_ = 0;
};

}  // namespace

const Family kFamily = {"packed heads, split keys",
                        FMHA_FORWARD,
                        portable::kTier + 1,
                        portable::cost,
                        make_plan<DecodePlan>,
                        refusal,
                        excels};

}  // namespace fmha::kernels::decode
