#include "runtime/geometry.hpp"

#include <algorithm>
#include <span>

namespace fmha::kernels {

Band band_of(const fmha_problem& problem, int64_t queries, int64_t keys) {
  const int64_t shift = problem.mask_alignment == FMHA_BOTTOM_RIGHT ? keys - queries : 0;
  const int64_t unlimited = queries + keys;
  const auto reach = [&](int64_t limit) {
    return limit < 0 ? unlimited : std::min(limit, unlimited);
  };
  return {static_cast<int>(queries), static_cast<int>(keys),
          static_cast<int>(std::max(shift - reach(problem.mask_left), -queries)),
          static_cast<int>(std::min(shift + reach(problem.mask_right), keys))};
}

std::vector<fmha_sequence> distinct_sequences(const fmha_problem& problem) {
  if (problem.sequence_count == 0) return {{0, 0, problem.s, 0, problem.s_k}};
  return {problem.sequences, problem.sequences + problem.sequence_count};
}

Lengths longest_of(const fmha_problem& problem) {
  if (problem.sequence_count == 0) return {problem.s, problem.s_k};
  Lengths longest{};
  for (const fmha_sequence& one : std::span(problem.sequences, problem.sequence_count)) {
    longest = {std::max(longest.queries, one.queries), std::max(longest.keys, one.keys)};
  }
  return longest;
}

int Tiling::steps(int tile) const {
  const Blocks blocks = band.touched(tile * tile_rows, tile_rows, step_columns);
  return blocks.end - blocks.first;
}

TileOrder order_tiles(const Tiling& tiling, int sharing_heads) {
  const int tiles = tiling.tiles();
  const int first_steps = tiling.steps(0);
  const int last_steps = tiling.steps(tiles - 1);
  if (first_steps == last_steps) return {tiling.heads, tiles, 1, tiling.heads - 1, false};

  // The last group gets two tiles a worker, since its short tiles must even out its long ones.
  // Larger groups were no faster, and lose K and V from L2.
  const int last_heads = std::min(ceil_div(2 * tiling.workers, tiles), tiling.heads);
  const int last_group = (tiling.heads - last_heads) / sharing_heads * sharing_heads;
  return {tiling.heads, tiles, sharing_heads, last_group, last_steps > first_steps};
}

}  // namespace fmha::kernels
