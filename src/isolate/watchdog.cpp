#include "isolate/watchdog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace fmha::isolate {
namespace {

constexpr double kLeastSeconds = 20;
constexpr double kCompilingSeconds = 100;  // more for a backend that has yet to name its kernel

// Of whole tiles, and with no mask: a kernel need not skip anything.
double padded_flops(const Problem& p) {
  const auto padded = [](std::int64_t size, double tile) {
    return std::ceil(static_cast<double>(std::max<std::int64_t>(size, 1)) / tile) * tile;
  };
  const std::vector<Sequence> sequences = sequences_of(p);
  double scores = sequences.empty() ? padded(p.b, 1) * padded(p.s, 128) * padded(p.s_k, 128) : 0;
  for (const Sequence& one : sequences) scores += padded(one.queries, 128) * padded(one.keys, 128);
  const double products = p.direction == Direction::kForward ? 2 : 5;
  return 2 * products * scores * padded(p.h, 1) * padded(std::max(p.d, p.d_v), 64);
}

// Some hundred times below what kernels reach on a GPU, and some tens on the host.
double slowest_flops_per_second(const fmha_backend& backend, int sm_count) {
  constexpr int kWholeGpu = 100;
  if (is_emulator(backend)) return 2e7;
  if (backend.memory == FMHA_HOST_MEMORY) return 1e9;
  return 1e10 * (sm_count > 0 ? std::min(sm_count, kWholeGpu) : kWholeGpu);
}

}  // namespace

double default_timeout(const fmha_backend& backend, const Problem& problem,
                       const RunOptions& options) {
  constexpr int kUntimedLaunches = 4;
  constexpr int kLongestTimedTurn = 20;
  constexpr double kLaunchSeconds = 0.01;
  const int timed = std::min(options.repeat.value_or(kLongestTimedTurn), kLongestTimedTurn);
  const int launches = kUntimedLaunches + (options.timed ? options.warmup + timed : 0);
  const double rate = slowest_flops_per_second(backend, options.sm_count);
  return kLeastSeconds + 2 * options.sustained_seconds +
         launches * (kLaunchSeconds + padded_flops(problem) / rate);
}

Watchdog::Watchdog(std::optional<double> timeout, const Order& order, const Backends& backends)
    : timeout_(timeout), order_(order), backends_(backends) {}

void Watchdog::begin_turn(const Suspect& suspect) {
  suspect_ = suspect;
  if (!timeout_) spent_.clear();
}

void Watchdog::begin_stage(const std::string& stage) { stage_ = stage; }

void Watchdog::charge(double seconds) {
  if (!stage_.empty() && stage_ != kCompilingStage) spent_[account()] += seconds;
}

std::optional<std::string> Watchdog::complaint() const {
  const auto entry = spent_.find(account());
  const double spent = entry == spent_.end() ? 0 : entry->second;
  if (timeout_) {
    if (spent <= *timeout_) return std::nullopt;
    return fmt::format("did not finish within -timeout={} s", *timeout_);
  }
  if (spent <= kLeastSeconds || spent <= default_limit()) return std::nullopt;
  return fmt::format("hung: no answer in {:.0f} s (if it is only slow, give -timeout=SECONDS)",
                     default_limit());
}

std::string Watchdog::account() const {
  if (!order_.lineup.options.kernel_filter) return suspect_.backend;
  return suspect_.backend + ' ' + suspect_.kernel;
}

// The harness has none: a reference may honestly take hours.
double Watchdog::default_limit() const {
  for (const fmha_backend* backend : backends_) {
    if (backend->name != suspect_.backend) continue;
    return default_timeout(*backend, order_.problem, order_.lineup.options) +
           (suspect_.kernel.empty() ? kCompilingSeconds : 0);
  }
  return HUGE_VAL;
}

}  // namespace fmha::isolate
