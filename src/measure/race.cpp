#include "measure/race.hpp"

#include <algorithm>

#include "measure/method.hpp"
#include "measure/statistics.hpp"

namespace fmha {
namespace {

constexpr double kSettledWidth = 0.01;  // of ci95, over the median
constexpr int kLeastToSettle = 10;
constexpr int kEnoughSamples = 200;
constexpr double kEnoughMs = 3000;
constexpr double kLongestRoundMs = 1000;

Round fixed_round(int taken, int repeat) {
  const int launches = std::min(kRoundLaunches, repeat - taken);
  return {launches, taken + launches == repeat};
}

// The last launch is the one that is judged, so a round must be known to be last before it starts.
Round open_round(int taken, const std::vector<Racer*>& racers) {
  if (taken == 0) return {.launches = 2, .last = false};  // a launch may take seconds
  bool settled = taken >= kLeastToSettle;
  double slowest = kLongestRoundMs / kRoundLaunches;
  double spent = 0;
  for (const Racer* racer : racers) {
    const Timing timing = summarise(racer->samples());
    settled = settled && timing.ci95[1] - timing.ci95[0] <= kSettledWidth * timing.median;
    slowest = std::max(slowest, timing.median);
    spent = std::max(spent, timing.mean * taken);
  }
  return {std::max(1, static_cast<int>(kLongestRoundMs / slowest)),
          settled || taken >= kEnoughSamples || spent >= kEnoughMs};
}

}  // namespace

void race(const std::vector<Racer*>& racers, std::optional<int> repeat) {
  std::vector<Racer*> order = racers;
  for (int taken = 0;;) {
    std::erase_if(order, [](const Racer* racer) { return !racer->running(); });
    if (order.empty()) return;
    const Round round =
        repeat ? fixed_round(taken, std::max(*repeat, 1)) : open_round(taken, order);
    for (Racer* racer : order) racer->take(round);
    if (round.last) return;
    taken += round.launches;
    std::rotate(order.begin(), order.begin() + 1, order.end());
  }
}

}  // namespace fmha
