#include "compare/ratios.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "compare/student.hpp"

namespace fmha::gate {
namespace {

constexpr double kTail = 0.005;  // on each side, for all the intervals together
constexpr double kDoubt = 1.5;   // standard errors by which more reruns might move a time
constexpr int kLeastReruns = 2;  // to tell a disturbed NEW from the noise of BASE

// How far past the threshold the interval of a case may reach that reruns have settled.
constexpr double kMostHidden = 1.2;

// Under a sustained load, throttling is what the run set out to measure.
bool is_throttled(const Entry& entry) {
  const auto held_back = [](const Result* result) {
    return result != nullptr && result->telemetry.throttle_reasons &&
           !result->telemetry.throttle_reasons->empty();
  };
  return entry.run->record.method.sustained_seconds == 0 &&
         (held_back(entry.result) || held_back(entry.peer));
}

bool were_timed_alike(const Case& one) {
  const SavedRun& first = *one.base.front().run;
  const auto is_alike = [&](const Entry& entry) {
    return why_devices_differ(first, *entry.run).empty() &&
           why_methods_differ(first, *entry.run).empty();
  };
  return std::ranges::all_of(one.base, is_alike) && std::ranges::all_of(one.fresh, is_alike);
}

Ratio ratio_of(const Estimate& estimate, double margin) {
  const double change = estimate.change();
  return {std::exp(change), std::exp(change - margin), std::exp(change + margin)};
}

}  // namespace

Ratios::Ratios(const Rules& rules) : peer_(rules.peer), limit_(std::log1p(rules.threshold / 100)) {}

bool Ratios::add(const Case& one) {
  if (peer_.empty()) return add(one, false);
  if (add(one, true)) return true;
  if (!were_timed_alike(one) || !add(one, false)) return false;
  members_.back().row.remark = fmt::format("in ms, for want of a time of {}", peer_);
  return true;
}

bool Ratios::add(const Case& one, bool relative) {
  Member member{{one.key}, {}, relative};
  member.row.throttled =
      std::ranges::any_of(one.base, is_throttled) || std::ranges::any_of(one.fresh, is_throttled);
  Series series;
  const auto gather = [&](const std::vector<Entry>& entries, Side& side) {
    for (const Entry& entry : entries) {
      const std::optional<Observation> time = time_of(member, *entry.result, entry.peer, entry.run);
      if (!time) continue;
      side.push_back(*time);
      member.entry = entry;
    }
  };
  gather(one.base, series.base);
  gather(one.fresh, series.fresh);
  if (series.base.empty() || series.fresh.empty()) return false;
  series_.push_back(std::move(series));
  members_.push_back(std::move(member));
  return true;
}

void Ratios::settle(const Retimer& retimer) {
  for (const char& round : rounds_) {
    weigh();
    const auto slower = [&](const Estimate& one) { return one.change() > limit_; };
    const bool most = 2 * std::ranges::count_if(estimates_.cases, slower) > std::ssize(members_);
    std::vector<std::size_t> places;
    std::vector<Entry> suspects;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      if (!is_suspect(i, most)) continue;
      places.push_back(i);
      suspects.push_back(members_[i].entry);
    }
    if (suspects.empty()) return;
    const std::vector<Retimed> answers = retimer(suspects);
    for (std::size_t k = 0; k < places.size(); ++k) take(places[k], answers.at(k), &round);
  }
}

void Ratios::report(Comparison& comparison) {
  if (members_.empty()) return;
  weigh();
  for (std::size_t i = 0; i < members_.size(); ++i) comparison.rows.push_back(row_of(i));
  const Estimate& mean = estimates_.mean;
  comparison.mean = ratio_of(mean, mean.error * student_bound(kTail, mean.freedom));
}

std::optional<Observation> Ratios::time_of(const Member& member, const Result& result,
                                           const Result* peer, const void* run) {
  if (!is_timed(result) || (member.relative && (peer == nullptr || !is_timed(*peer)))) return {};
  const Statistic statistic = member.row.throttled ? Statistic::kFirstDecile : Statistic::kMedian;
  const Observation own = observe(*result.timing, statistic, run);
  return member.relative ? own - observe(*peer->timing, statistic, run) : own;
}

// Benjamini and Hochberg's rule: each case has an equal share of the chance of a false alarm, and
// as many such shares as there are cases that are slower.
double Ratios::tail() const {
  std::vector<double> chances;
  for (const Estimate& one : estimates_.cases) {
    if (one.change() <= limit_) continue;
    chances.push_back(student_tail(one.change() / one.error, one.freedom));
  }
  std::ranges::sort(chances);
  const double share = kTail / static_cast<double>(members_.size());
  const auto allowed = [&] { return share * std::max(static_cast<double>(chances.size()), 1.0); };
  while (!chances.empty() && chances.back() > allowed()) chances.pop_back();
  return allowed();
}

void Ratios::weigh() {
  if (members_.empty()) return;
  estimates_ = estimate(series_);
  const double chance = tail();
  std::map<int, double> bounds;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    const Estimate& one = estimates_.cases[i];
    if (!bounds.contains(one.freedom)) bounds[one.freedom] = student_bound(chance, one.freedom);
    members_[i].margin = bounds[one.freedom] * one.error;
  }
}

bool Ratios::is_suspect(std::size_t i, bool most_are_slower) const {
  const Member& member = members_[i];
  const Estimate& one = estimates_.cases[i];
  if (member.closed) return false;
  // Where most are slower, a case under the threshold may only have been lucky.
  if (member.row.reruns == 0) return one.change() + (most_are_slower ? member.margin : 0) > limit_;

  const double doubt = kDoubt * one.fresh_error;
  if (one.change() + doubt <= limit_) return false;
  if (one.change() > std::max(limit_ + doubt, member.margin)) return false;
  // No rerun lessens the noise of BASE.
  const double least_margin =
      member.margin * std::sqrt(1 - std::pow(one.fresh_error / one.error, 2));
  return member.row.reruns < kLeastReruns || one.change() + doubt > least_margin;
}

// The noise that reruns leave excuses a case only where it is too small to hide much.
bool Ratios::is_settled(std::size_t i) const {
  const double worst = estimates_.cases[i].change() + members_[i].margin;
  return members_[i].row.reruns >= kLeastReruns && worst <= limit_ + std::log(kMostHidden);
}

void Ratios::take(std::size_t i, const Retimed& answer, const void* run) {
  Row& row = members_[i].row;
  const Result* result = answer.result ? &*answer.result : nullptr;
  const Result* peer = answer.peer ? &*answer.peer : nullptr;
  if (const auto time =
          result != nullptr ? time_of(members_[i], *result, peer, run) : std::nullopt) {
    series_[i].reruns.push_back(*time);
    ++row.reruns;
    return;
  }
  members_[i].closed = true;
  if (result == nullptr) {
    row.remark = "not rerun: " + answer.why_not;
  } else if (is_wrong(*result)) {
    row.verdict = Verdict::kBroken;
    row.remark = "in a rerun, " + outcome_of(*result);
  } else {
    const Result& culprit = is_timed(*result) && peer != nullptr ? *peer : *result;
    row.remark = fmt::format("not rerun: {} gave {}", culprit.backend, outcome_of(culprit));
  }
}

Row Ratios::row_of(std::size_t i) const {
  const Estimate& one = estimates_.cases[i];
  Row row = members_[i].row;
  row.ratio = ratio_of(one, members_[i].margin);
  row.base = std::exp(one.base);
  row.fresh = std::exp(one.fresh);
  if (row.verdict == Verdict::kBroken) return row;
  const bool sure = std::abs(one.change()) > members_[i].margin;
  if (one.change() > limit_) {
    row.verdict = sure ? Verdict::kSlower : is_settled(i) ? Verdict::kSame : Verdict::kUnsure;
    if (row.verdict == Verdict::kSame)
      row.remark = "past the threshold, but within the noise in its reruns too";
  } else {
    row.verdict = sure && one.change() < -limit_ ? Verdict::kFaster : Verdict::kSame;
  }
  return row;
}

}  // namespace fmha::gate
