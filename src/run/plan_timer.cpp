#include "run/plan_timer.hpp"

#include <vector>

#include "measure/statistics.hpp"

namespace fmha {

std::optional<double> PlanTimer::median_ms(const Plan& plan, const fmha_backend* backend) {
  constexpr double kSlowMs = 100;
  constexpr double kEnoughMs = 20;
  constexpr std::size_t kMostSamples = 15;
  if (plan.prepare_ms() > kSlowMs && always_slow_.contains(backend)) return plan.prepare_ms();
  std::vector<double> samples;
  try {
    for (double spent = 0; spent < kEnoughMs && samples.size() < kMostSamples;) {
      spent += samples.emplace_back(plan.time_another());
    }
  } catch (const Unsupported&) {  // as for want of memory, now that the tensors exist
    return std::nullopt;
  }
  const double median = summarise(samples).median;
  if (median > kSlowMs) always_slow_.insert(backend);
  return median;
}

}  // namespace fmha
