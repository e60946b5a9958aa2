#include "run/contest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "fmha/boundary.hpp"
#include "problem/text.hpp"
#include "run/append_check.hpp"
#include "run/budget.hpp"
#include "run/interface.hpp"
#include "run/suspicion.hpp"

namespace fmha {

Contest::Contest(const Problem& problem, const RunOptions& options, Devices& devices,
                 Oracle& oracle, PlanTimer& plan_timer)
    : problem_(problem),
      options_(options),
      devices_(devices),
      oracle_(oracle),
      plan_timer_(plan_timer) {}

std::vector<Result> Contest::run(const std::vector<Entrant>& entrants) {
  for (const Entrant& entrant : entrants) enter(entrant);
  try {
    conduct();
  } catch (const std::exception&) {
    devices_.note_error("the harness");
    for (Trial& trial : trials_) trial.abandon();
  }
  std::vector<Result> results;
  for (const Trial& trial : trials_) results.push_back(trial.result());
  return results;
}

void Contest::enter(const Entrant& entrant) {
  const auto add = [&](const std::string& kernel, bool only_preferred = false) -> Trial& {
    return trials_.emplace_back(
        Candidate{entrant.backend, kernel, options_.sm_count, only_preferred}, problem_, options_,
        devices_);
  };
  if (const auto reason = why_invalid(problem_)) return add("").stop(Status::kInvalid, *reason);
  if (const auto lack = why_unsupported(problem_)) return add("").stop(Status::kUnsupported, *lack);
  if (entrant.why_absent) return add("").stop(Status::kUnsupported, *entrant.why_absent);
  if (!entrant.kernels) {
    const auto tuned =
        std::ranges::find(options_.preferred, entrant.backend->name, &Suspect::backend);
    const bool has_kernel = tuned != options_.preferred.end();
    add(has_kernel ? tuned->kernel : "", has_kernel);
    return;
  }
  const std::size_t before = trials_.size();
  for (const fmha_kernel_info& kernel : *entrant.kernels) {
    if (kernel.direction == to_interface(problem_.direction) &&
        backends::takes_type(kernel, to_interface(problem_.prec))) {
      add(kernel.name);
    }
  }
  if (trials_.size() > before) return;
  add("").stop(
      Status::kUnsupported,
      fmt::format("-kernel-filter={} matches no {} {} kernel of {}; `fmha_bench list` names them",
                  excerpt(options_.kernel_filter.value_or("")), to_text(problem_.prec),
                  to_text(problem_.direction), entrant.backend->name));
}

void Contest::conduct() {
  if (running().empty()) return;
  oracle_.turn_to(problem_);
  check_memory();  // a backend is not asked to plan for tensors that cannot exist
  announce("plan");
  for (Trial& trial : trials_) trial.plan();
  drop_needless_refusals();
  if (running().empty()) return;
  check_memory();  // now with workspaces

  announce("fill");
  Operands operands(problem_);
  solve(operands);

  announce(options_.timed ? "time" : "check");
  Examiner examiner(operands, oracle_, options_);
  Pacer pacer(options_.rest_ms, options_.sustained_seconds);
  std::map<Device*, Stage> stages;
  for (Trial* trial : running()) {
    Device* const device = trial->device();
    if (device == nullptr) continue;
    const auto place = stages.try_emplace(device, *device, operands, problem_, guard_bytes());
    trial->start(place.first->second, examiner, pacer);
  }
  if (options_.timed) {
    const std::vector<Trial*> started = running();
    race({started.begin(), started.end()}, options_.repeat);
  }
  for (Trial& trial : trials_) trial.finish(plan_timer_);
}

void Contest::check_memory() {
  std::map<Device*, std::set<std::uint64_t>> workspaces;
  for (Trial* trial : running()) {
    if (Device* device = trial->device())
      workspaces[device].insert(trial->result().workspace_bytes);
  }
  const double tensors = tensor_bytes(problem_);
  Budget budget;
  budget.add(devices_.host(), tensors + (options_.dump.empty() ? 0 : dump_bytes(problem_)));
  if (problem_.qkv_packed != Packing::kNone) {  // while it is put together, or taken apart
    const Role largest = problem_.direction == Direction::kForward ? Role::kK : Role::kDk;
    budget.add(devices_.host(), static_cast<double>(view_of(problem_, largest).buffer_bytes));
  }
  for (const auto& [device, sizes] : workspaces) {
    budget.add(*device, tensors);
    for (const std::uint64_t bytes : sizes) budget.add(*device, static_cast<double>(bytes));
    if (options_.timed && options_.cold_cache)
      budget.add(*device, static_cast<double>(device->eviction_bytes()));
  }
  if (needs_reference()) {
    const reference::Footprint bytes = oracle_.footprint(problem_);
    budget.add(devices_.host(), static_cast<double>(bytes.host_bytes));
    budget.add(devices_.host(), attended_bytes(problem_) + append_check_bytes(problem_));
    if (bytes.device_bytes > 0) budget.add(devices_.gpu(), static_cast<double>(bytes.device_bytes));
  }
  budget.enforce();
}

// A filter such as "hopper" also matches kernels made for other head dims. Their refusals are news
// only if none of the backend's kernels can run, and then one is enough.
void Contest::drop_needless_refusals() {
  const auto refused = [](const Trial& trial) {
    return !trial.candidate().kernel.empty() && trial.result().status == Status::kUnsupported;
  };
  std::set<const fmha_backend*> heard;
  for (const Trial& trial : trials_) {
    if (!refused(trial)) heard.insert(trial.candidate().backend);
  }
  trials_.remove_if([&](const Trial& trial) {
    return refused(trial) && !heard.insert(trial.candidate().backend).second;
  });
}

// Leaves the oracle with the answer, and backward with its O and LSE.
void Contest::solve(Operands& operands) {
  const bool backward = problem_.direction == Direction::kBackward;
  announce("reference");
  if (!needs_reference()) {
    if (!backward || forward_by_a_backend(operands)) return;
    oracle_.solve_forward(operands);
  } else {
    const auto start = std::chrono::steady_clock::now();
    oracle_.solve(operands);
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    for (Trial* trial : running()) {
      if (trial->judged()) trial->charge_check(spent.count());
    }
  }
  if (backward) oracle_.hand_over_forward(operands);
}

// Made-up values would do for an unchecked backward, but its power and so its speed depend on them.
bool Contest::forward_by_a_backend(Operands& operands) {
  Problem forward = problem_;
  forward.direction = Direction::kForward;
  forward.lse = true;
  for (Trial* trial : running()) {
    try {
      const Suspicion suspicion(options_, trial->suspect());
      const Plan plan({trial->candidate().backend, "", options_.sm_count}, forward);
      Stage stage(devices_.of(*trial->candidate().backend), operands, forward, guard_bytes());
      plan.run_whole(stage.buffers(plan.info().workspace_bytes), stage.device().stream());
      for (const Role role : outputs_of(forward)) {
        stage.fetch(role);
        operands.poison_padding(role);
      }
      return true;
    } catch (const Unsupported&) {
      continue;
    } catch (const std::exception&) {
      trial->abandon();
    }
  }
  return running().empty();
}

bool Contest::needs_reference() { return std::ranges::any_of(running(), &Trial::judged); }

void Contest::announce(const char* stage) const {
  if (options_.on_stage) options_.on_stage(stage);
}

std::vector<Trial*> Contest::running() {
  std::vector<Trial*> trials;
  for (Trial& trial : trials_) {
    if (trial.running()) trials.push_back(&trial);
  }
  return trials;
}

}  // namespace fmha
