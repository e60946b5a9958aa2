#include "measure/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fmha {
namespace {

// The number of samples below the median is Binomial(n, 1/2). This is the most that can be left out
// at each end while that tail stays within 2.5%.
std::size_t samples_outside(std::size_t count) {
  const auto n = static_cast<double>(count);
  double log_probability = -n * std::log(2.0);
  double tail = 0;
  for (std::size_t below = 0;; ++below) {
    tail += std::exp(log_probability);
    if (tail > 0.025) return std::max<std::size_t>(below, 1) - 1;
    const auto k = static_cast<double>(below);
    log_probability += std::log((n - k) / (k + 1));
  }
}

}  // namespace

Timing summarise(std::vector<double> samples) {
  Timing timing;
  timing.samples = samples;
  std::sort(samples.begin(), samples.end());
  const std::size_t count = samples.size();
  const std::size_t outside = samples_outside(count);
  timing.median = std::midpoint(samples[(count - 1) / 2], samples[count / 2]);
  timing.mean = std::reduce(samples.begin(), samples.end()) / static_cast<double>(count);
  timing.min = samples.front();
  timing.max = samples.back();
  timing.ci95 = {samples[outside], samples[count - 1 - outside]};
  return timing;
}

}  // namespace fmha
