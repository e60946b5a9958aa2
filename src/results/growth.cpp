#include "results/growth.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "problem/flags.hpp"
#include "problem/text.hpp"
#include "results/layout.hpp"

namespace fmha {
namespace {

using Point = Growth::Point;
using Times = std::map<std::int64_t, double>;  // by length
using Held = std::optional<std::pair<std::int64_t, std::int64_t>>;

constexpr std::size_t kMostSeries = 32;
constexpr std::size_t kMostSteps = 8;  // more would not fit the page, and get the fit's growth

struct Series {
  Direction direction;
  std::string backend;
  std::string flags;  // those that stay as they are
  const char* length;
  Times times;
};

// A way in which a sweep moves along a length. `held` is what stays as it is, or nothing for a
// point that lies on no such path.
struct Path {
  const char* flag;
  std::int64_t Point::*length;
  const char* held_flags;
  Held (*held)(const Point&);
};

constexpr Path kPaths[] = {
    {"s", &Point::s, "-b={}",
     [](const Point& p) {
       return p.s == p.s_k ? Held({p.b, 0}) : std::nullopt;
     }},
    {"s", &Point::s, "-b={} -s_k={}",
     [](const Point& p) {
       return Held({p.b, p.s_k});
     }},
    {"s_k", &Point::s_k, "-b={} -s={}",
     [](const Point& p) {
       return Held({p.b, p.s});
     }},
};

// Only for the points that no other path takes: a grid of b and s has such diagonals by chance.
constexpr Path kTokens = {"s", &Point::s, "-tokens={}", [](const Point& p) {
                            return p.s == p.s_k ? Held({p.b * p.s, 0}) : std::nullopt;
                          }};

// Scaling a shorter step up to a doubling would only magnify its noise.
bool is_long_step(std::int64_t from, std::int64_t to) { return 4 * to >= 5 * from; }

// Adds the series that `points` make along `path`, and takes their points out of `unused`.
void follow(const Path& path, const std::vector<const Point*>& points, const Series& common,
            std::set<const Point*>& unused, std::vector<Series>& all) {
  std::map<Held, std::vector<const Point*>> groups;
  for (const Point* point : points) groups[path.held(*point)].push_back(point);
  for (const auto& [held, group] : groups) {
    if (!held || group.size() < 2) continue;
    Series series = common;
    series.flags.insert(0, fmt::format(fmt::runtime(path.held_flags), held->first, held->second));
    series.length = path.flag;
    for (const Point* point : group) {
      series.times[point->*path.length] = point->ms;
      unused.erase(point);
    }
    if (is_long_step(series.times.begin()->first, series.times.rbegin()->first)) {
      all.push_back(std::move(series));
    }
  }
}

// The slope of the least-squares line through log time against log length.
double exponent(const Times& times) {
  double mean = 0;
  for (const auto& [length, ms] : times) mean += std::log2(length);
  mean /= static_cast<double>(times.size());
  double covariance = 0, variance = 0;
  for (const auto& [length, ms] : times) {
    const double x = std::log2(length) - mean;
    covariance += x * std::log2(ms);
    variance += x * x;
  }
  return covariance / variance;
}

// From each length to the next, scaled to a doubling where the step is another.
std::string growth_per_doubling(const Times& times) {
  std::string fitted = fmt::format("{:.3g} by the fit", std::exp2(exponent(times)));
  if (times.size() > kMostSteps + 1) return fitted;
  std::vector<double> steps;
  for (auto from = times.begin(), to = std::next(from); to != times.end(); from = to++) {
    if (!is_long_step(from->first, to->first)) return fitted;
    steps.push_back(std::exp2(exponent({*from, *to})));
  }
  return fmt::format("{:.2f}", fmt::join(steps, " "));
}

// The flags of `one` that tell it from the others.
std::string own_flags(const Series& one, const std::vector<Series>& all) {
  std::vector<std::string_view> words = split(one.flags, ' ');
  std::erase_if(words, [&](std::string_view word) {
    return !word.starts_with("-tokens=") && std::ranges::all_of(all, [&](const Series& other) {
      return std::ranges::count(split(other.flags, ' '), word) > 0;
    });
  });
  return fmt::format("{}", fmt::join(words, " "));
}

// Takes the series past the last that is shown out of `all`, and sums them up.
std::string take_excess(std::vector<Series>& all) {
  if (all.size() <= kMostSeries) return "";
  std::vector<double> exponents;
  for (; all.size() > kMostSeries; all.pop_back()) exponents.push_back(exponent(all.back().times));
  return fmt::format("and {} more, with exponents from {:.2f} to {:.2f}\n", exponents.size(),
                     std::ranges::min(exponents), std::ranges::max(exponents));
}

}  // namespace

void Growth::add(const Problem& problem, const std::string& backend, double ms) {
  const bool has_lengths = problem.s > 0 && problem.s_k > 0;
  if (!has_lengths || !problem.given.s.empty() || !problem.given.s_k.empty()) return;
  std::string flags;
  for (const auto& [name, text, notable] : labels(problem)) {
    if (name == "direction" || name == "b" || name == "s" || name == "s_k") continue;
    if (notable || name == "prec" || name == "mask") flags += fmt::format(" -{}={}", name, text);
  }
  points_[{problem.direction, backend, flags}].push_back({problem.b, problem.s, problem.s_k, ms});
}

std::string Growth::text() const {
  std::vector<Series> all;
  for (const auto& [key, points] : points_) {
    const Series common{std::get<0>(key), std::get<1>(key), std::get<2>(key), "", {}};
    std::set<const Point*> unused;
    for (const Point& point : points) unused.insert(&point);
    const std::vector<const Point*> every(unused.begin(), unused.end());
    for (const Path& path : kPaths) follow(path, every, common, unused, all);
    follow(kTokens, {unused.begin(), unused.end()}, common, unused, all);
  }
  if (all.empty()) return "";

  const std::string excess = take_excess(all);
  std::vector<Cells> rows;
  bool has_flags = false;
  for (const Series& one : all) {
    rows.push_back({to_text(one.direction), one.backend,
                    fmt::format("{} {} to {}", one.length, one.times.begin()->first,
                                one.times.rbegin()->first),
                    growth_per_doubling(one.times), fmt::format("{:.2f}", exponent(one.times)),
                    own_flags(one, all)});
    has_flags |= !rows.back().back().empty();
  }
  return format_table({{"dir", Align::kLeft},
                       {"backend", Align::kLeft},
                       {"length", Align::kLeft},
                       {"time's growth per doubling", Align::kLeft},
                       {"exponent"},
                       {has_flags ? "at" : "", Align::kLeft}},
                      rows) +
         excess + '\n';
}

}  // namespace fmha
