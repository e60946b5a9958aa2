#include "run/trial.hpp"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "measure/limits.hpp"
#include "problem/text.hpp"
#include "run/dump.hpp"

namespace fmha {
namespace {

constexpr int kGpuReruns = 3;

std::string size_flags(const Problem& problem) {
  std::vector<std::string> flags = {"-b", "-h", "-s"};
  if (!problem.s_qpad.empty()) flags.emplace_back("-s_qpad");
  if (!problem.s_kpad.empty()) flags.emplace_back("-s_kpad");
  return alternatives(flags);
}

}  // namespace

Trial::Trial(Candidate candidate, const Problem& problem, const RunOptions& options,
             Devices& devices)
    : candidate_(std::move(candidate)),
      options_(options),
      devices_(devices),
      judged_(options.verify != Verify::kOff) {
  result_.problem = problem;
  result_.backend = candidate_.backend->name;
  result_.kernel = candidate_.kernel;
  result_.status = Status::kUnverified;
}

Device* Trial::device() {
  Device* device = nullptr;
  attempt([&] { device = &devices_.of(*candidate_.backend); });
  return device;
}

void Trial::plan() {
  attempt([&] {
    const fmha_plan_info& info = plan_.emplace(candidate_, result_.problem).info();
    result_.kernel = info.kernel;
    result_.workspace_bytes = info.workspace_bytes;
    result_.shared_memory_bytes = info.shared_memory_bytes;
    result_.registers = info.registers;
    if (const std::optional<Role> unset = unset_input(result_.problem)) {
      forgo_check(fmt::format("{} is left unset", name_of(*unset)));
    } else if (info.own_dropout != 0) {
      forgo_check("the backend draws a dropout mask of its own, which the reference cannot know");
    }
  });
}

void Trial::forgo_check(const std::string& reason) {
  if (std::exchange(judged_, false)) remark(result_, "not checked: " + reason);
}

void Trial::start(Stage& stage, Examiner& examiner, Pacer& pacer) {
  stage_ = &stage;
  examiner_ = &examiner;
  attempt([&] {
    Device& device = stage.device();
    const auto launch = [this, buffers = stage.buffers(result_.workspace_bytes),
                         stream = device.stream()] { plan_->run(buffers, stream); };
    stopwatch_.emplace(device, pacer, launch, options_.timer, options_.cold_cache);
    if (options_.warmup > 0 || device.asynchronous()) {
      take_turn([&] { stopwatch_->warm_up(options_.warmup); });
    }
  });
}

void Trial::take(Round round) {
  attempt([&] {
    take_turn([&] {
      stopwatch_->time_round(round.launches, [&] {
        if (!round.last) return;
        restore_input();
        stage_->poison(result_.workspace_bytes);
      });
      if (!round.last) return;
      const auto at_end_of_span = stage_->output_fingerprints();
      stage_->device().wait_for_all_streams();
      if (stage_->output_fingerprints() != at_end_of_span) {
        throw std::runtime_error(
            "the outputs changed after the timed span; the backend must join all its work to the "
            "stream that it is given");
      }
    });
    if (running_ && round.last) examine();
    if (running_ && round.last) check_determinism();
  });
}

void Trial::finish() {
  attempt([&] {
    take_turn([&] { stopwatch_->time_loop(); });
    if (!running_) return;
    if (stopwatch_->gave_up_holding()) {
      remark(result_,
             "the stream could not be held, as the backend or a tool waits for the device: times "
             "may include the host's delays");
    }
    const Timing timing = stopwatch_->timing();
    if (const auto reason = why_impossible(result_.problem, timing.median, stage_->device().facts(),
                                           options_.cold_cache)) {
      return stop(Status::kError, *reason);
    }
    result_.timing = timing;
    result_.report = plan_->report();
    if (result_.status != Status::kFail && !result_.checks.empty()) result_.status = Status::kPass;
  });
  running_ = false;
}

void Trial::attempt(const std::function<void()>& step) {
  if (!running_) return;
  try {
    devices_.of(*candidate_.backend);  // throws once the device is lost
    step();
  } catch (const std::exception&) {
    abandon();
  }
}

// A backend's first launches get other inputs than its last, so that a remembered answer is wrong.
void Trial::take_turn(const std::function<void()>& launches) {
  if (!std::exchange(launched_, true)) {
    stage_->poison(result_.workspace_bytes);
    stage_->negate_input();
    input_negated_ = true;
  }
  try {
    launches();
  } catch (const std::exception&) {
    if (stage_->device().usable()) stage_->reset();  // for those who share it
    throw;
  }
  restore_input();
  check_stage();
}

void Trial::restore_input() {
  if (std::exchange(input_negated_, false)) stage_->negate_input();
}

// After every turn, so that damage is laid at the right door and spoils nobody else's result.
void Trial::check_stage() {
  stage_->device().wait_for_all_streams();
  const std::optional<std::string> damage = stage_->damage();
  if (!damage) return;
  stop(Status::kFail, *damage);
  stage_->reset();
}

void Trial::examine() {
  if (!judged_ && !examiner_->dump_due()) return;
  const Problem& problem = result_.problem;
  Omissions omitted{.keep = plan_->info().own_dropout != 0};
  if (problem.direction == Direction::kBackward || problem.lse) {
    collect(outputs_of(problem));
  } else {
    collect(std::array{Role::kO});
    omitted.lse = !examine_lse_apart();
  }
  examiner_->dump(result_, omitted);
}

void Trial::collect(std::span<const Role> roles) {
  for (const Role role : roles) stage_->fetch(role);
  if (judged_) examiner_->examine(roles, result_);
}

bool Trial::examine_lse_apart() {
  Problem with_lse = result_.problem;
  with_lse.lse = true;
  std::optional<Plan> plan;
  try {
    plan.emplace(candidate_, with_lse);
  } catch (const Unsupported& refusal) {
    remark(result_, std::string("lse was not judged: ") + refusal.what());
    return false;
  }
  take_turn([&] {
    const fmha_buffers buffers = stage_->buffers(plan->info().workspace_bytes);
    stage_->poison(plan->info().workspace_bytes);
    plan->run(buffers, stage_->device().stream());
  });
  if (running_) collect(std::array{Role::kLse});
  return running_;
}

// The stage holds the last timed launch's outputs. A cold cache changes who waits for whom.
void Trial::check_determinism() {
  if (!result_.problem.deterministic || result_.problem.direction == Direction::kForward) return;
  Device& device = stage_->device();
  const int reruns = device.asynchronous() ? kGpuReruns : 1;
  const auto timed = stage_->output_digests();
  for (int rerun = 0; rerun < reruns && running_; ++rerun) {
    take_turn([&] {
      stage_->poison(result_.workspace_bytes);
      if (rerun % 2 == 1) device.evict_cache();
      plan_->run(stage_->buffers(result_.workspace_bytes), device.stream());
    });
    for (const auto& [role, digest] : stage_->output_digests()) {
      if (!running_ || digest == timed.at(role)) continue;
      stop(Status::kFail, fmt::format("two launches gave different bits in {}, despite "
                                      "-deterministic=1",
                                      name_of(role)));
    }
  }
}

void Trial::abandon() {
  if (!running_) return;
  const auto refuse_for_memory = [&](const std::string& reason) {
    stop(Status::kInvalid, reason + "; use a smaller " + size_flags(result_.problem));
    result_.out_of_memory = result_.status == Status::kInvalid;
  };
  try {
    throw;
  } catch (const Unsupported& refusal) {
    stop(Status::kUnsupported, refusal.what());
  } catch (const DumpError& error) {
    stop(Status::kError, error.what());
    result_.dump_failed = result_.status == Status::kError;
  } catch (const OutOfMemory& error) {
    refuse_for_memory(error.what());
  } catch (const std::bad_alloc&) {
    refuse_for_memory("the host ran out of memory");
  } catch (const std::exception& error) {
    stop(Status::kError, error.what());
    devices_.note_error(result_.backend + " " + result_.kernel);
  }
}

void Trial::stop(Status status, const std::string& reason) {
  if (result_.status != Status::kFail) result_.status = status;  // a wrong result is never hidden
  remark(result_, reason);
  running_ = false;
}

}  // namespace fmha
