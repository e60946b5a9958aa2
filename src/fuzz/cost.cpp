#include "fuzz/cost.hpp"
#include "operands/roles.hpp"

#include <algorithm>

namespace fmha::fuzzing {
namespace {

// Fitted to the times of single cases on a 2.6 GHz Xeon.
constexpr double kMsPerTensorByte = 8e-6;
constexpr double kEigenMsPerFlop = 8e-8;
constexpr double kEigenMsPerScore = 1e-5;
constexpr double kEmulatorMsPerFlop = 3e-6;
constexpr std::int64_t kEmptySplitsPerTile = 4;  // a guess: such a block only starts and ends
constexpr std::int64_t kScoresPerGather = 4;     // likewise, for reading a listed key

// Below this a trip to the GPU saves nothing, and Eigen is the more independent judge.
constexpr double kMostEigenMs = 10;

double real(std::int64_t size) { return static_cast<double>(size); }

std::int64_t tiles_in(std::int64_t length, std::int64_t tile) { return (length + tile - 1) / tile; }

std::int64_t sum_over_sequences(const Problem& p, auto count) {
  const std::vector<Sequence> sequences = sequences_of(p);
  std::int64_t sum = sequences.empty() ? p.b * count(p.s, p.s_k) : 0;
  for (const Sequence& one : sequences) sum += count(one.queries, one.keys);
  return sum;
}

// The reference goes through all the scores between the limits, or in the lists.
double eigen_scores(const Problem& p) {
  const double in_band = visible_scores(within_limits(without_lists(p)));
  if (p.topk == 0) return real(p.h) * in_band;
  const std::int64_t lists = sum_over_sequences(p, [](std::int64_t s, std::int64_t) { return s; });
  return real(p.h + kScoresPerGather * p.h_k) * std::min(in_band, real(lists) * real(p.topk));
}

double eigen_ms(const Problem& p) {
  const double passes = p.direction == Direction::kForward ? 1 : 3;
  return passes * eigen_scores(p) * (kEigenMsPerScore + 2 * real(p.d + p.d_v) * kEigenMsPerFlop);
}

double emulator_ms(const Problem& p, Tile tile) {
  const std::int64_t tiles = sum_over_sequences(p, [&](std::int64_t queries, std::int64_t keys) {
    return std::max<std::int64_t>(tiles_in(queries, tile.rows), 1) *
           std::max<std::int64_t>(
               {tiles_in(keys, tile.keys), p.num_splits / kEmptySplitsPerTile, 1});
  });
  const double products = p.direction == Direction::kForward ? 2 : 5;
  const double width = real(std::max<std::int64_t>({p.d, p.d_v, 64}));
  return real(p.h) * real(tiles) * real(tile.rows * tile.keys) * 2 * products * width *
         kEmulatorMsPerFlop;
}

}  // namespace

std::int64_t count_tiles(const Problem& p, Tile tile) {
  const bool forward = p.direction == Direction::kForward;
  return (forward ? p.h : p.h_k) *
         sum_over_sequences(p, [&](std::int64_t queries, std::int64_t keys) -> std::int64_t {
           if (queries == 0 || keys == 0) return 0;
           return forward ? tiles_in(queries, tile.rows) : tiles_in(keys, tile.keys);
         });
}

bool is_slow_for_eigen(const Problem& problem) { return eigen_ms(problem) > kMostEigenMs; }

double host_ms(const Case& one, const Target& target, Tile tile) {
  const Problem& p = one.problem;
  const bool by_eigen = !one.gpu_reference && target.verify != Verify::kGpu;
  return tensor_bytes(p) * kMsPerTensorByte + (by_eigen ? eigen_ms(p) : 0) +
         (target.emulated ? emulator_ms(p, tile) : 0);
}

}  // namespace fmha::fuzzing
