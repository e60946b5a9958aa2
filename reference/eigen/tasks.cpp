#include "reference/eigen/tasks.hpp"

#include <omp.h>

#include <algorithm>

#include "reference/sizes.hpp"

namespace fmha::reference {
namespace {

constexpr Index kShortest = 32;

Index enough_tasks() { return Index{3} * omp_get_max_threads(); }

}  // namespace

std::vector<Strip> task_strips(const Layout& layout, Axis axis) {
  const Index enough = enough_tasks();
  for (Index tile = kTile;; tile /= 2) {
    std::vector<Strip> strips = layout.strips(axis, tile);
    if (tile == kShortest || layout.heads(axis) * std::ssize(strips) >= enough) return strips;
  }
}

std::vector<GroupTask> group_tasks(const Layout& layout) {
  const std::vector<Strip> strips =
      layout.has_lists() ? layout.strips(Axis::kQueries, 1) : task_strips(layout, Axis::kQueries);
  Index rows = 0;
  for (const Strip& strip : strips) rows += strip.range.size() * layout.heads(Axis::kQueries);
  const Index tile = std::clamp(rows / enough_tasks(), kShortest, kTile);
  const Range group = {0, layout.group()};
  std::vector<GroupTask> tasks;
  for (const Strip& strip : strips) {
    const Index members = std::max<Index>(tile / strip.range.size(), 1);
    for (Index head = 0; head < layout.heads(Axis::kKeys); ++head) {
      for (Index first = 0; first < group.end; first += members) {
        tasks.push_back({strip, head, group.piece(first, members)});
      }
    }
  }
  return tasks;
}

Footprint footprint(const Attention& a, Passes passes) {
  // A backward worker's matrices and Eigen's packed copies of them, rounded up.
  constexpr double kBytesPerScore = 116;
  constexpr double kBytesPerElement = 116;

  const auto real = [](Index size) { return static_cast<double>(size); };
  const double group = real(a.h) / real(std::max<Index>(a.h_k, 1));
  const double tile = std::min(real(kTile), std::max(real(a.s) * group, real(a.s_k)));
  const double worker =
      tile * (tile * kBytesPerScore + (real(a.d) + real(a.d_v)) * kBytesPerElement);
  const double dq_elements = real(a.b) * real(a.h) * real(a.s) * real(a.d);
  const double mean_keys = passes == Passes::kForward ? 0 : dq_elements * sizeof(float);
  // Each takes three times its size while their vector grows.
  const double tasks = real(a.b) * real(a.s) * real(a.h_k) *
                       (group / kShortest + (a.lists.length > 0 ? 1 : 0)) * 3 * sizeof(GroupTask);
  return {
      saturate(common_host_bytes(a, passes) + tasks + mean_keys + worker * omp_get_max_threads()),
      0};
}

}  // namespace fmha::reference
