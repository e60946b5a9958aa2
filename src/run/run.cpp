#include "run/run.hpp"

#include <algorithm>

#include "backends/registry.hpp"
#include "run/contest.hpp"
#include "run/kernel_filter.hpp"

namespace fmha {
namespace {

Entrant make_entrant(const fmha_backend& backend, const RunOptions& options) {
  Entrant entrant;
  entrant.backend = &backend;
  if (const Availability state = probe(backend); !state.available) entrant.why_absent = state.note;
  if (options.kernel_filter && !list_kernels(backend).empty()) {
    entrant.kernels = matching_kernels(backend, *options.kernel_filter);
    std::erase_if(*entrant.kernels, [&](const fmha_kernel_info& kernel) {
      return std::ranges::count(options.left_out, Suspect{backend.name, kernel.name}) > 0;
    });
  }
  return entrant;
}

}  // namespace

struct Runner::State {
  RunOptions options;
  Oracle oracle{Verify::kAuto};
  Devices devices;
  PlanTimer plan_timer;
  std::vector<Entrant> entrants;
};

Runner::Runner(const std::vector<const fmha_backend*>& backends, RunOptions options)
    : state_(std::make_unique<State>()) {
  reconfigure(backends, std::move(options));
}

void Runner::reconfigure(const std::vector<const fmha_backend*>& backends, RunOptions options) {
  std::vector<Entrant> entrants;
  entrants.reserve(backends.size());
  for (const fmha_backend* backend : backends) entrants.push_back(make_entrant(*backend, options));
  if (options.verify != state_->options.verify) state_->oracle = Oracle(options.verify);
  state_->devices.recycle_memory(!options.timed && options.guard_bands);
  state_->entrants = std::move(entrants);
  state_->options = std::move(options);
}

Runner::~Runner() = default;

std::vector<Result> Runner::run(const Problem& problem) {
  return Contest(problem, state_->options, state_->devices, state_->oracle, state_->plan_timer)
      .run(state_->entrants);
}

bool Runner::gpu_lost() const { return state_->devices.gpu_lost(); }

}  // namespace fmha
