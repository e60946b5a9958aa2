#include "job/fit.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "backends/registry.hpp"
#include "job/selection.hpp"
#include "job/supervision.hpp"

namespace fmha {
namespace {

// `all` means what works here in reasonable time, and an emulator is far slower than the
// cpu backend.
void leave_out_slow_emulators(Job& job, Backends& backends) {
  constexpr double kMostFlops = 1e9;
  double flops = 0;
  for (const Problem& problem : job.problems)
    flops += why_invalid(problem) ? 0 : flop_count(problem);
  const auto uninvited = [&](const fmha_backend* backend) {
    return is_emulator(*backend) && !is_named(*backend, job.settings.backends);
  };
  if (flops <= kMostFlops || std::erase_if(backends, uninvited) == 0) return;
  job.notes.emplace_back("above 1 GFLOP in all, -backend=all has only the emulators that you name");
}

bool is_slow(const Job& job, const Backends& backends) {
  constexpr double kLongFlops = 1e10;
  const auto is_long = [](const Problem& p) { return flop_count(p) >= kLongFlops; };
  const auto is_named_emulator = [&](const fmha_backend* backend) {
    return is_emulator(*backend) && is_named(*backend, job.settings.backends);
  };
  return std::ranges::any_of(backends, is_named_emulator) ||
         (on_host(backends) && std::ranges::any_of(job.problems, is_long));
}

// The default launch counts suit a GPU. On the host they would take minutes.
void shorten(Job& job) {
  constexpr std::pair<std::string_view, const char*> kFewer[] = {{"warmup", "0"}, {"repeat", "2"}};
  std::string changes;
  for (const auto& [name, count] : kFewer) {
    if (chosen(job.flags, find_flag(name))) continue;
    job.flags[name] = {count, ""};
    changes += fmt::format(" -{}={}", name, count);
  }
  if (changes.empty()) return;
  const RunOptions fewer = read_settings(job.flags).run;
  job.settings.run.warmup = fewer.warmup;
  job.settings.run.repeat = fewer.repeat;
  job.notes.push_back("fewer repeats than on a GPU, to save time:" + changes);
}

// A suite asks for the GPU's reference only to save time.
void check_without_gpu(Job& job) {
  job.flags.erase("v");
  job.settings.run.verify = Verify::kAuto;
  job.notes.emplace_back("the suite's -v=2 needs a GPU, so Eigen checks in its place");
}

}  // namespace

Backends fit_to_machine(Job& job, const Context& context, isolate::Supervisor& supervisor) {
  const bool by_suite = job.settings.run.verify == Verify::kGpu && !context.flags.contains("v");
  if (by_suite && supervisor.survey().gpu_count == 0) check_without_gpu(job);
  Backends backends = select_backends(job.settings, context.backends, supervisor);
  leave_out_slow_emulators(job, backends);
  if (is_slow(job, backends)) shorten(job);
  return backends;
}

}  // namespace fmha
