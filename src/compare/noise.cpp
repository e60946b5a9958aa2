#include "compare/noise.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace fmha::gate {
namespace {

// Standard deviations that hold until repeated runs say otherwise.
constexpr double kCaseNoise = 0.003;
constexpr double kThrottledNoise = 0.005;  // in its place
constexpr double kTimerNoiseMs = 0.0002;
constexpr double kShareOfSpread = 0.4;  // of the samples' own
constexpr double kSpreadOfFew = 0.02;   // where there are too few samples to tell
constexpr double kRunNoise = 0.003;     // between two machines or days; no repeat lessens it

constexpr double kMostThrottling = 1.2;  // of a median; an H100's rounds lose up to 16%

constexpr double kPriorFreedom = 12;  // as how many repeats those count
constexpr double kOutlier = 6;        // standard deviations
constexpr double kMostWidening = 3;
constexpr std::size_t kLeastCases = 8;  // from which cases say something about each other

double square(double x) { return x * x; }
double count(const auto& items) { return static_cast<double>(items.size()); }

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * (count(values) - 1);
  return std::lerp(values[static_cast<std::size_t>(place)],
                   values[static_cast<std::size_t>(std::ceil(place))], place - std::floor(place));
}

double total(const Side& side, double Observation::*figure) {
  double sum = 0;
  for (const Observation& one : side) sum += one.*figure;
  return sum;
}

double mean_time(const Side& side) { return total(side, &Observation::time) / count(side); }

double squares_about_mean(const Side& side) {
  const double mean = mean_time(side);
  double sum = 0;
  for (const Observation& one : side) sum += square(one.time - mean);
  return sum;
}

const Side& latest(const Series& series) {
  return series.reruns.empty() ? series.fresh : series.reruns;
}

double foretold(const Series& series) {
  const Side& fresh = latest(series);
  return (total(series.base, &Observation::variance) + total(fresh, &Observation::variance)) /
         (count(series.base) + count(fresh));
}

// One run that something else disturbed would widen the interval past any use.
void drop_outlier(Side& side) {
  if (side.size() < 3) return;
  std::ranges::sort(side, {}, &Observation::time);
  const Side rest(side.begin(), side.end() - 1);
  const double variance = std::max(total(rest, &Observation::variance) / count(rest),
                                   squares_about_mean(rest) / (count(rest) - 1));
  if (side.back().time - mean_time(rest) > kOutlier * std::sqrt(variance)) side.pop_back();
}

// The groups of a case's times that differ by noise alone.
std::array<Side, 2> repeats_of(const Series& series) {
  Side fresh = series.fresh;
  fresh.insert(fresh.end(), series.reruns.begin(), series.reruns.end());
  if (!series.reruns.empty()) drop_outlier(fresh);
  return {series.base, fresh};
}

// A variance, and the degrees of freedom that it rests on.
struct Scatter {
  double squares = 0, freedom = 0;

  void add(double variance, double weight) {
    squares += variance * weight;
    freedom += weight;
  }
  double variance() const { return squares / freedom; }
};

// How far each run lies from the others of its side, in all cases alike. BASE is never set against
// NEW here, so a slowdown of every case cannot pass for noise.
struct Shifts {
  std::map<const void*, double> of_run;
  Scatter scatter;
};

Shifts shifts_of(const std::vector<Series>& cases) {
  struct Offsets {
    std::vector<double> values;
    double freedom = 0;
  };
  std::map<const void*, Offsets> runs;
  for (const Series& series : cases) {
    for (const Side& side : repeats_of(series)) {
      if (side.size() < 2) continue;
      const double mean = mean_time(side);
      for (const Observation& one : side) {
        runs[one.run].values.push_back(one.time - mean);
        runs[one.run].freedom += 1 - 1 / count(side);
      }
    }
  }
  Shifts shifts;
  for (const auto& [run, offsets] : runs) {
    if (offsets.values.size() < kLeastCases) continue;
    shifts.scatter.squares += square(shifts.of_run[run] = quantile(offsets.values, 0.5));
    shifts.scatter.freedom += offsets.freedom / count(offsets.values);
  }
  return shifts;
}

// Of a case's repeats without those shifts, in units of the variance foretold.
Scatter scatter_of(const Series& series, const Shifts& shifts) {
  Scatter scatter;
  for (Side& side : repeats_of(series)) {
    if (side.size() < 2) continue;
    for (Observation& one : side) {
      if (shifts.of_run.contains(one.run)) one.time -= shifts.of_run.at(one.run);
    }
    scatter.squares += squares_about_mean(side) / foretold(series);
    scatter.freedom += count(side) - 1;
  }
  return scatter;
}

// The same units, from how the cases' changes differ. Real changes differ too, so it is the lesser
// of two measures: the width of a close quarter of the cases, which a change of one group hardly
// moves, and how far some got faster, which no slowdown adds to.
double disagreement(const std::vector<Series>& cases) {
  constexpr double kCloseQuarter = 0.6;  // in standard deviations of a normal distribution
  if (cases.size() < kLeastCases) return 1;
  std::vector<double> changes, errors, widths;
  for (const Series& series : cases) {
    const Side& fresh = latest(series);
    changes.push_back(mean_time(fresh) - mean_time(series.base));
    errors.push_back(std::sqrt(foretold(series) * (1 / count(series.base) + 1 / count(fresh))));
  }
  std::ranges::sort(changes);
  const std::size_t quarter = changes.size() / 4;
  for (std::size_t i = quarter; i < changes.size(); ++i) {
    widths.push_back(changes[i] - changes[i - quarter]);
  }
  const double deviation =
      std::min(quantile(widths, 0.25) / kCloseQuarter, -quantile(changes, 0.16));
  return square(std::clamp(deviation / quantile(errors, 0.5), 1.0, kMostWidening));
}

// The same units, for a case of which nothing else is known.
double typical_scale(const std::vector<Series>& cases, const std::vector<Scatter>& scatters) {
  Scatter all;
  all.add(disagreement(cases), kPriorFreedom);
  for (const Scatter& scatter : scatters) {
    if (scatter.freedom > 0)
      all.add(std::min(scatter.variance(), square(kOutlier)), scatter.freedom);
  }
  return std::max(all.variance(), 1.0);
}

// On a busy machine, a case whose samples happen to be close is no steadier than the others.
double usual_variance(const std::vector<Series>& cases, const std::vector<Scatter>& scatters) {
  std::vector<double> variances;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (scatters[i].freedom > 0) variances.push_back(scatters[i].variance() * foretold(cases[i]));
  }
  return variances.size() < 3 ? 0 : quantile(variances, 0.5);
}

}  // namespace

Observation observe(const Timing& timing, Statistic statistic, const void* run) {
  const std::vector<double>& samples = timing.samples;
  const double middle = samples.size() < 3 ? 0 : quantile(samples, 0.5);
  const bool fastest = statistic == Statistic::kFirstDecile;
  double ms = timing.median;
  double spread = kSpreadOfFew;
  if (middle > 0 && quantile(samples, 0.1) > 0) {
    constexpr double kNormalWidth = 1.35;  // of either range
    const double decile = quantile(samples, 0.1) / middle;
    const double width = fastest && decile > 1 / kMostThrottling
                             ? quantile(samples, 0.28) - quantile(samples, 0.03)
                             : quantile(samples, 0.75) - quantile(samples, 0.25);
    spread = width / kNormalWidth / middle;
    if (fastest) ms *= std::max(decile, 1 / kMostThrottling);
  }
  const double error_of_median = 1.25 / std::sqrt(std::max(count(samples), 1.0));
  const double variance = square(fastest ? kThrottledNoise : kCaseNoise) +
                          square(kTimerNoiseMs / ms) +
                          square(std::max(kShareOfSpread, error_of_median) * spread);
  return {std::log(ms), std::min(variance, 1.0), run};
}

Observation operator-(const Observation& own, const Observation& peer) {
  return {own.time - peer.time, own.variance + peer.variance, own.run};
}

Estimates estimate(std::vector<Series> cases) {
  for (Series& series : cases) {
    for (Side* side : {&series.base, &series.fresh, &series.reruns}) drop_outlier(*side);
  }
  const Shifts shifts = shifts_of(cases);
  std::vector<Scatter> scatters;
  scatters.reserve(cases.size());
  for (const Series& series : cases) scatters.push_back(scatter_of(series, shifts));
  const double scale = typical_scale(cases, scatters);
  const double usual = usual_variance(cases, scatters);
  const double of_run = shifts.scatter.freedom > 0 ? shifts.scatter.variance() : 0;

  Estimates all;
  const double share = 1 / count(cases);
  double mean_variance = square(kRunNoise);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const Side& base = cases[i].base;
    const Side& fresh = latest(cases[i]);
    Scatter scatter = scatters[i];
    scatter.add(std::max(scale, usual / foretold(cases[i])), kPriorFreedom);
    const double of_case = scatter.variance() * foretold(cases[i]);
    const double weight = 1 / count(base) + 1 / count(fresh);
    const Estimate one = {.base = mean_time(base),
                          .fresh = mean_time(fresh),
                          .error = std::sqrt((of_case + of_run) * weight + square(kRunNoise)),
                          .fresh_error = std::sqrt((of_case + of_run) / count(fresh)),
                          .freedom = static_cast<int>(scatter.freedom)};
    all.cases.push_back(one);
    all.mean.base += one.base * share;
    all.mean.fresh += one.fresh * share;
    mean_variance += (of_case * share + of_run) * weight * share;
  }
  all.mean.error = std::sqrt(mean_variance);
  all.mean.freedom = static_cast<int>(kPriorFreedom);
  return all;
}

}  // namespace fmha::gate
