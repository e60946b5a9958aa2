// `stress`: every kernel that can run here, or those of -specs, each on problems made for it.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <set>

#include "backends/registry.hpp"
#include "cli/commands.hpp"
#include "cli/errors.hpp"
#include "cli/progress.hpp"
#include "cli/selection.hpp"
#include "cli/stress_subjects.hpp"
#include "cli/supervision.hpp"
#include "problem/flags.hpp"
#include "results/layout.hpp"
#include "results/remarks.hpp"

namespace fmha::cli {
namespace {

constexpr const char* kVerdicts[] = {"PASS", "FAIL", "SKIP"};

// A kernel of ours may refuse a GPU that it was not compiled for, and nothing else.
bool is_for_another_gpu(const Subject& subject, const std::optional<DeviceFacts>& gpu) {
  return subject.backend->memory != FMHA_HOST_MEMORY && gpu &&
         subject.architecture.find(gpu->arch) == std::string::npos;
}

Outcome examine(const Subject& subject, const Settings& settings, const RunRecord& run,
                isolate::Supervisor& supervisor) {
  if (subject.foregone) return *subject.foregone;
  RunOptions options = settings.run;
  options.kernel_filter = regex_for_exactly(subject.kernel);

  Outcome outcome;
  std::string refusal;
  for (const Problem& problem : subject.problems) {
    options.timed = subject.timed && &problem == &subject.problems.back();
    Result result = supervisor.run(problem, {subject.backend}, options).front();
    const bool refused = result.status == Status::kUnsupported;
    if (refused && subject.may_refuse) {
      if (refusal.empty()) refusal = result.message;
      continue;
    }
    if (refused && &problem == &subject.problems.front() &&
        is_for_another_gpu(subject, supervisor.survey().gpu)) {
      return without_running(Verdict::kSkip, result.message);
    }
    for (const TensorCheck& check : result.checks) {
      outcome.worst_z = std::fmax(outcome.worst_z, check.max_z);
      outcome.worst_error = std::fmax(outcome.worst_error, check.max_abs);
    }
    if (result.timing && outcome.verdict == Verdict::kPass && result.status == Status::kPass) {
      outcome.ms = result.timing->median;
      outcome.tflops = tflops(result);
    }
    if (result.status == Status::kPass) {
      ++outcome.passed;
      if (!settings.verbose) continue;
    } else {
      if (outcome.verdict == Verdict::kFail && !settings.verbose) continue;
      outcome.verdict = Verdict::kFail;
      result.message = to_text(result.status) + ": " + result.message;
      if (result.status != Status::kError) result.status = Status::kFail;
      result.kernel = list_kernels(*subject.backend).empty() ? "" : subject.kernel;
    }
    if (settings.verbose) outcome.remarks += wrap("  ", problem_id(problem));
    outcome.remarks += remarks(run, result, settings.verbose);
  }
  if (outcome.verdict == Verdict::kPass && outcome.passed == 0) outcome.verdict = Verdict::kSkip;
  if (!refusal.empty()) outcome.remarks += wrap(kIndent, "declined: " + refusal);
  return outcome;
}

// Compiled kernels are all native's, and have a time.
class Table {
 public:
  Table(const std::vector<Subject>& subjects, bool compiled) : compiled_(compiled) {
    Column backend{"backend", Align::kLeft};
    Column kernel{"kernel", Align::kLeft};
    for (const Subject& subject : subjects) {
      backend.width = std::max(backend.width, std::string_view(subject.backend->name).size());
      kernel.width = std::max(kernel.width, subject.kernel.size());
    }
    columns_ =
        compiled ? std::vector<Column>{kernel, {"ms", Align::kRight, 7}, {"TFLOP/s"}, {"max error"}}
                 : std::vector<Column>{backend, kernel};
    columns_.insert(columns_.end(),
                    {{"passed"}, {"max z", Align::kRight, 7}, {"result", Align::kLeft}});
  }

  std::string titles() const { return format_titles(columns_); }

  std::string row(const Subject& subject, const Outcome& outcome) const {
    Cells cells = compiled_
                      ? Cells{subject.kernel, format_figure(outcome.ms),
                              format_figure(outcome.tflops), format_figure(outcome.worst_error)}
                      : Cells{subject.backend->name, subject.kernel};
    cells.insert(
        cells.end(),
        {subject.problems.empty() ? "-"
                                  : fmt::format("{}/{}", outcome.passed, subject.problems.size()),
         format_figure(outcome.worst_z), kVerdicts[static_cast<int>(outcome.verdict)]});
    return format_row(columns_, cells);
  }

 private:
  bool compiled_;
  std::vector<Column> columns_;
};

void check_stress_usage(const Invocation& call, const Settings& settings) {
  for (const char* flag : {"arch", "workers"}) {
    if (!settings.specs.empty() || !call.flags.contains(flag)) continue;
    throw UsageError(
        fmt::format("-{} is for kernels compiled now; add -specs=default or -specs=FILE", flag));
  }
}

// One that must run cannot hide behind the others, unless -num-kernels cut it off.
int check_idle_backends(const Invocation& call, const Settings& settings,
                        const std::vector<Subject>& subjects,
                        const std::set<const fmha_backend*>& passing) {
  for (const fmha_backend* backend : call.backends) {
    if (passing.contains(backend) || !must_run(*backend, call, settings)) continue;
    const auto first = std::ranges::find(subjects, backend, &Subject::backend);
    if (first == subjects.end() && settings.num_kernels) continue;
    if (first != subjects.end() && (first->foregone || !first->may_refuse)) {
      throw Absent(
          fmt::format("none of the kernels of {} can run here; `fmha_bench info` shows what can",
                      backend->name));
    }
    call.console.err << fmt::format(
        "unsupported: {} ran no case: {}\n", backend->name,
        first == subjects.end()
            ? "-kernel-filter leaves it no kernel; `fmha_bench list` names them"
            : "it declined every problem; have it list its kernels, or use fuzz");
    return kExitFailure;
  }
  if (!passing.empty()) return kExitSuccess;
  throw Absent("none of these kernels can run here; `fmha_bench info` shows what can");
}

}  // namespace

int stress(const Invocation& given) {
  const Settings settings = read_check_settings(given);
  check_stress_usage(given, settings);
  Invocation call = given;
  const bool compiles = !settings.specs.empty();
  std::vector<Subject> subjects =
      compiles ? compile_subjects(call, settings) : std::vector<Subject>();
  isolate::Supervisor supervisor(call.backends, policy_for(call, settings, true));
  if (!compiles) {
    check_devices(settings, supervisor.survey().gpu_count);
    subjects = choose_subjects(call, settings, supervisor);
  }
  if (subjects.empty()) {
    // One that this build lacks is absent, not empty.
    if (!compiles) select_backends(settings, call.backends, supervisor);
    call.console.err
        << (compiles
                ? "unsupported: -kernel-filter leaves no spec; run without it to see their names\n"
                : "unsupported: -backend and -kernel-filter leave no kernel; `fmha_bench list` "
                  "names them\n");
    return kExitFailure;
  }

  RunRecord run;
  run.command = call.command;
  run.rerun_flags = rerun_flags(call.flags);
  run.sources = call.sources;
  run.by_kernel = true;
  run.isolated = supervisor.isolates();
  const Table table(subjects, compiles);
  std::ostream& out = call.console.out;
  const auto seeded =
      std::ranges::find_if(subjects, [](const Subject& one) { return !one.problems.empty(); });
  if (seeded != subjects.end()) out << fmt::format("seed: {}\n\n", seeded->problems.front().seed);
  out << table.titles() << std::flush;

  Progress progress(call.console, subjects.size());
  std::size_t counts[std::size(kVerdicts)] = {};
  std::set<const fmha_backend*> passing;
  std::string last_remarks;
  const auto examine_all = [&] {
    for (const Subject& subject : subjects) {
      progress.show(subject.kernel);
      const Outcome outcome = examine(subject, settings, run, supervisor);
      progress.advance();
      ++counts[static_cast<std::size_t>(outcome.verdict)];
      if (outcome.verdict == Verdict::kPass) passing.insert(subject.backend);
      out << table.row(subject, outcome) << (outcome.remarks == last_remarks ? "" : outcome.remarks)
          << std::flush;
      last_remarks = outcome.remarks;
    }
  };
  keep_results(examine_all, [&](bool /*complete*/) {
    progress.erase();
    out << fmt::format("\n{} PASS, {} FAIL, {} SKIP\n", counts[0], counts[1], counts[2]);
  });
  if (counts[static_cast<std::size_t>(Verdict::kFail)] > 0) return kExitFailure;
  return check_idle_backends(call, settings, subjects, passing);
}

}  // namespace fmha::cli
