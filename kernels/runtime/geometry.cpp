#include "runtime/geometry.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace fmha::kernels {

Band band_of(const fmha_problem& problem) {
  const int64_t shift = problem.mask_alignment == FMHA_BOTTOM_RIGHT ? problem.s_k - problem.s : 0;
  const int64_t unlimited = problem.s + problem.s_k;
  const auto reach = [&](int64_t limit) {
    return limit < 0 ? unlimited : std::min(limit, unlimited);
  };
  return {static_cast<int>(problem.s), static_cast<int>(problem.s_k),
          static_cast<int>(std::max(shift - reach(problem.mask_left), -problem.s)),
          static_cast<int>(std::min(shift + reach(problem.mask_right), problem.s_k))};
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

  // One tile a worker is in flight whatever the order. The last group gets several, since its
  // short tiles must even out its long ones.
  const double group = getenv("GROUP") ? atof(getenv("GROUP")) : 1;
  const double last = getenv("LAST") ? atof(getenv("LAST")) : 2;
  const int group_heads = ceil_div(ceil_div(int(group * tiling.workers), tiles), sharing_heads) * sharing_heads;
  const int last_heads = std::min(ceil_div(int(last * tiling.workers), tiles), tiling.heads);
  const int last_group = (tiling.heads - last_heads) / group_heads * group_heads;
  return {tiling.heads, tiles, std::min(group_heads, tiling.heads), last_group,
          last_steps > first_steps};
}

double estimate_steps(const Tiling& tiling, double tile_overhead) {
  double total = 0;
  double longest = 0;
  double shortest = HUGE_VAL;
  for (int tile = 0; tile < tiling.tiles(); ++tile) {
    const double steps = tiling.steps(tile) + tile_overhead;
    total += steps;
    longest = std::max(longest, steps);
    shortest = std::min(shortest, steps);
  }
  // The shortest tiles come last, so they set the grain to which the load evens out.
  const double share = total * tiling.heads / tiling.workers;
  return std::max(longest, std::ceil(share / shortest) * shortest);
}

}  // namespace fmha::kernels
