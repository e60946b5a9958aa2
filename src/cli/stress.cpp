// `stress`: every kernel that can run here, or those of -specs, each on problems made for it.
#include <fmt/core.h>

#include <algorithm>
#include <ostream>
#include <set>

#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "cli/specs.hpp"
#include "job/selection.hpp"
#include "job/supervision.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "results/layout.hpp"
#include "stress/examine.hpp"
#include "sweep/spec_file.hpp"

namespace fmha::cli {
namespace {

using stressing::Outcome;
using stressing::Subject;
using stressing::Verdict;

constexpr const char* kVerdicts[] = {"PASS", "FAIL", "SKIP"};

// Compiles, shows how that went, and gives the kernels to the native backend.
std::vector<Subject> compile_subjects(Invocation& call, const Settings& settings) {
  if (call.flags.contains("backend") && lower_case(call.flags.at("backend").text) != "native") {
    const Value& value = call.flags.at("backend");
    refuse(value, value.text, "does not go with -specs, whose kernels are native's; leave one out");
  }
  const std::vector<compile::Spec> specs = choose_specs(load_specs(settings.specs), settings);
  if (specs.empty()) return {};
  const std::optional<DeviceFacts> gpu = find_gpu(call, settings);
  const compile::Architecture architecture = settings.arch ? *settings.arch
                                             : gpu         ? architecture_of(*gpu)
                                                           : compile::usual_architecture();
  std::ostream& out = call.console.out;
  out << spec_table(specs) << '\n' << std::flush;
  const compile::Builds builds = build_specs(specs, architecture, settings, call.console);
  out << build_table(builds, settings.verbose) << '\n'
      << build_summary(builds, architecture) << '\n';

  if (!gpu) return stressing::compiled_subjects(builds, "there is no GPU to run it on", call);
  if (architecture.name != gpu->arch && architecture.name != gpu->arch + 'a') {
    return stressing::compiled_subjects(
        builds, fmt::format("it is for {}, and the GPU is {}", architecture.name, gpu->arch), call);
  }
  add_builds(call, builds);
  return stressing::compiled_subjects(builds, "", call);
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
    subjects = stressing::choose_subjects(call, settings, supervisor);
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
      const Outcome outcome = stressing::examine(subject, settings, run, supervisor);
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
