#include "decode/splits.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "decode/params.hpp"
#include "runtime/geometry.hpp"

namespace fmha::kernels::decode {
namespace {

// Fitted to an H100. Times are in microseconds.
constexpr double kBytesPerSm = 23'500;     // its share of the memory's rate
constexpr double kBytesPerBlock = 36'000;  // what one block takes when memory is not the bound
constexpr double kPartTime = 2;            // to start and to end
constexpr double kLevelTime = 1.5;         // of the tree that joins the splits

int splits_for(const RowTile& tile, int longest_part) {
  return std::max(ceil_div(tile.blocks, longest_part), 1);
}

// Memory is the bound while enough blocks run. The last wave may have too few.
double estimate(const std::vector<RowTile>& tiles, const Capacity& capacity, int longest_part) {
  double parts = 0;
  double blocks = 0;
  int most_splits = 1;
  for (const RowTile& tile : tiles) {
    const int splits = splits_for(tile, longest_part);
    parts += static_cast<double>(capacity.copies) * splits;
    blocks += static_cast<double>(capacity.copies) * tile.blocks;
    most_splits = std::max(most_splits, splits);
  }
  const double rate = kBytesPerSm * capacity.sm_count / capacity.block_bytes;
  const double alone = capacity.block_bytes / kBytesPerBlock;
  const double waves = std::ceil(parts / capacity.resident);
  const double last_wave = blocks * (1 - (waves - 1) * capacity.resident / parts);
  const double streaming =
      (blocks - last_wave) / rate + std::max(last_wave / rate, blocks / parts * alone);
  const double levels = std::ceil(std::log(most_splits) / std::log(kFanIn));
  return std::max(streaming, longest_part * alone) + waves * kPartTime + levels * kLevelTime;
}

}  // namespace

std::vector<RowTile> tiles_of(const fmha_problem& problem, int tile_rows, int block_keys) {
  const int group = static_cast<int>(problem.h / problem.h_k);
  std::vector<RowTile> tiles;
  int sequence = 0;
  for (const fmha_sequence& one : distinct_sequences(problem)) {
    const Band band = band_of(problem, one.queries, one.keys);
    for (int first = 0; first < band.rows * group; first += tile_rows) {
      const int rows = std::min(band.rows * group - first, tile_rows);
      const Blocks seen = blocks_seen(band, group, first, rows, block_keys);
      tiles.push_back({sequence, first / tile_rows, rows, seen.end - seen.first});
    }
    ++sequence;
  }
  return tiles;
}

void choose_splits(std::vector<RowTile>& tiles, const Capacity& capacity) {
  if (tiles.empty() || capacity.copies == 0) return;
  const int longest = std::max(std::ranges::max(tiles, {}, &RowTile::blocks).blocks, 1);
  int best = longest;
  double least = std::numeric_limits<double>::infinity();
  for (int splits = 1; splits <= std::min(longest, capacity.resident); splits += 1 + splits / 32) {
    const double time = estimate(tiles, capacity, ceil_div(longest, splits));
    if (time >= least) continue;
    least = time;
    best = ceil_div(longest, splits);
  }
  for (RowTile& tile : tiles) tile.splits = splits_for(tile, best);
}

}  // namespace fmha::kernels::decode
