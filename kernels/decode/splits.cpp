#include "decode/splits.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "decode/params.hpp"
#include "runtime/geometry.hpp"

namespace fmha::kernels::decode {
namespace {

// Fitted to an H100. Times are in microseconds.
constexpr double kBytesPerSm = 24'000;  // its share of the memory's rate
constexpr double kCopyTime = 0.4;       // of a block of keys
constexpr double kWideningTime = 0.7;
constexpr double kSliceTime = 0.3;      // for a warp's strip and 16 keys, at d = 128
constexpr double kSharedSmTime = 0.65;  // an SM's time for a step, over a lone block's
constexpr double kPartTime = 2;         // to start and to end
constexpr double kArrivalTime = 1.2;
constexpr double kJoinTime = 0.8;     // of a row in each team
constexpr double kPartialTime = 0.5;  // for an SM to leave and read back a row in each team
constexpr double kSecondLaunchTime = 3.5;
constexpr int kWarpsPerSm = 8;  // that its registers hold

std::vector<RowTile> tiles_of(const Instance& instance, const fmha_problem& problem) {
  const Divisor group(static_cast<int>(problem.h / problem.h_k));
  std::vector<RowTile> tiles;
  int sequence = 0;
  for (const fmha_sequence& one : distinct_sequences(problem)) {
    const Band band = band_of(problem, one.queries, one.keys);
    for (int first = 0; first < band.rows * group.value(); first += instance.rows) {
      const int rows = std::min(band.rows * group.value() - first, instance.rows);
      const Queries queries(first, rows, group);
      const Blocks seen = band.reached(queries.first, queries.count, instance.keys);
      tiles.push_back({sequence, first / instance.rows, rows, seen.end - seen.first});
    }
    ++sequence;
  }
  return tiles;
}

// Two bounds that lie close cost more than either.
double soft_maximum(double a, double b) {
  return std::pow(std::pow(a, 8) + std::pow(b, 8), 1.0 / 8);
}

class Cutter {
 public:
  Cutter(const Instance& instance, const fmha_problem& problem, const Gpu& gpu)
      : instance_(instance),
        uniform_(problem.sequence_count == 0),
        narrow_(backends::is_narrow(problem.input_type)),
        sm_count_(gpu.sm_count),
        per_sm_(gpu.limited ? 1 : std::clamp(kWarpsPerSm * kStripRows / instance.rows, 1, 2)),
        resident_(per_sm_ * gpu.sm_count),
        cut_{tiles_of(instance, problem),
             static_cast<int>(problem.h_k * (uniform_ ? problem.b : 1)),
             instance.keys * static_cast<int>(problem.d + problem.d_v) *
                 backends::bytes_of(problem.input_type)} {
    for (const RowTile& tile : cut_.tiles) longest_ = std::max(longest_, tile.blocks);
  }

  Cut forced(int splits) {
    apply(splits, true);
    return std::move(cut_);
  }

  Cut fastest() {
    int best = 1;
    double least = std::numeric_limits<double>::infinity();
    for (int splits = 1; splits <= std::min(longest_, resident_); splits += 1 + splits / 32) {
      apply(splits, uniform_);
      if (cut_.time >= least) continue;
      least = cut_.time;
      best = splits;
    }
    apply(best, uniform_);
    return std::move(cut_);
  }

 private:
  // `splits` is for the longest tile. The others get parts that are no longer, or else as many.
  void apply(int splits, bool alike) {
    cut_.most_splits = 1;
    cut_.partial_rows = 0;
    for (RowTile& tile : cut_.tiles) {
      tile.splits = alike ? splits : std::max(ceil_div(tile.blocks, ceil_div(longest_, splits)), 1);
      cut_.most_splits = std::max(cut_.most_splits, tile.splits);
      if (tile.splits > 1) cut_.partial_rows = std::max(cut_.partial_rows, tile.rows);
    }
    cut_.second_launch = cut_.most_splits > kFanIn || own_join_time() > kSecondLaunchTime;
    if (cut_.tiles.empty() || cut_.copies == 0) return;
    cut_.time = streaming_time() + (cut_.second_launch ? kSecondLaunchTime : own_join_time());
  }

  double own_join_time() const {
    if (cut_.most_splits == 1) return 0;
    return kArrivalTime + kJoinTime * ceil_div(cut_.partial_rows, teams_of(instance_));
  }

  // Of a block that has its SM and the memory to itself.
  double step_time(const RowTile& tile) const {
    const int slices = ceil_div(ceil_div(tile.rows, kStripRows) * instance_.keys, instance_.rows);
    return kCopyTime + (narrow_ ? kWideningTime : 0) +
           kSliceTime * slices * (128 + instance_.head_dim) / 256 / instance_.speed;
  }

  // Memory or the SMs are the bound while enough blocks run. The last wave may have too few.
  double streaming_time() const {
    double parts = 0;
    double blocks = 0;
    double work = 0;
    double longest_part = 0;
    double partials = 0;
    for (const RowTile& tile : cut_.tiles) {
      const double copies = cut_.copies;
      parts += copies * tile.splits;
      if (tile.splits > 1)
        partials += copies * tile.splits * ceil_div(tile.rows, teams_of(instance_));
      blocks += copies * tile.blocks;
      work += copies * tile.blocks * step_time(tile);
      longest_part = std::max(longest_part, ceil_div(tile.blocks, tile.splits) * step_time(tile));
    }
    const double busy = std::max(blocks * cut_.block_bytes / kBytesPerSm,
                                 work * (per_sm_ > 1 ? kSharedSmTime : 1)) /
                        sm_count_;
    const double waves = std::ceil(parts / resident_);
    const double in_full_waves = (waves - 1) * resident_ / parts;
    const double time = busy * in_full_waves + std::max(busy * (1 - in_full_waves), work / parts);
    return soft_maximum(time, longest_part) + waves * kPartTime +
           partials * kPartialTime / sm_count_;
  }

  const Instance& instance_;
  bool uniform_;
  bool narrow_;
  int sm_count_;
  int per_sm_;    // blocks at a time
  int resident_;  // the same over all SMs
  int longest_ = 1;
  Cut cut_;
};

}  // namespace

Cut cut_keys(const Instance& instance, const fmha_problem& problem, const Gpu& gpu) {
  Cutter cutter(instance, problem, gpu);
  return problem.num_splits > 0 ? cutter.forced(problem.num_splits) : cutter.fastest();
}

}  // namespace fmha::kernels::decode
