#include "run/run.hpp"

#include <algorithm>

#include "backends/registry.hpp"
#include "run/kernel_filter.hpp"
#include "run/problem_run.hpp"

namespace fmha {
namespace {

BackendEntry make_entry(const fmha_backend& backend, const RunOptions& options) {
  BackendEntry entry;
  entry.backend = &backend;
  if (const Availability state = probe(backend); !state.available) entry.why_absent = state.note;
  if (options.kernel_filter && !list_kernels(backend).empty()) {
    entry.kernels = matching_kernels(backend, *options.kernel_filter);
    std::erase_if(*entry.kernels, [&](const fmha_kernel_info& kernel) {
      return std::ranges::count(options.left_out, Suspect{backend.name, kernel.name}) > 0;
    });
  }
  return entry;
}

}  // namespace

struct Runner::State {
  RunOptions options;
  Oracle oracle{Verify::kAuto};
  Devices devices;
  PlanTimer plan_timer;
  std::vector<BackendEntry> entries;
};

Runner::Runner(const std::vector<const fmha_backend*>& backends, RunOptions options)
    : state_(std::make_unique<State>()) {
  reconfigure(backends, std::move(options));
}

void Runner::reconfigure(const std::vector<const fmha_backend*>& backends, RunOptions options) {
  std::vector<BackendEntry> entries;
  entries.reserve(backends.size());
  for (const fmha_backend* backend : backends) entries.push_back(make_entry(*backend, options));
  if (options.verify != state_->options.verify) state_->oracle = Oracle(options.verify);
  state_->devices.recycle_memory(!options.timed && options.guard_bands);
  state_->entries = std::move(entries);
  state_->options = std::move(options);
}

Runner::~Runner() = default;

std::vector<Result> Runner::run(const Problem& problem) {
  return ProblemRun(problem, state_->options, state_->devices, state_->oracle, state_->plan_timer)
      .run(state_->entries);
}

bool Runner::gpu_lost() const { return state_->devices.gpu_lost(); }

}  // namespace fmha
