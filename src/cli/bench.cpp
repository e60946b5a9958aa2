// The main command: run, check and time.
#include <fmt/chrono.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <ostream>

#include "backends/registry.hpp"
#include "cli/errors.hpp"
#include "cli/job.hpp"
#include "cli/progress.hpp"
#include "cli/selection.hpp"
#include "cli/version.hpp"
#include "results/result_file.hpp"
#include "results/summary.hpp"
#include "results/table.hpp"

namespace fmha::cli {
namespace {

bool on_host(const Backends& backends) {
  return std::ranges::all_of(backends, [](auto* b) { return b->memory == FMHA_HOST_MEMORY; });
}

// The default launch counts suit a GPU. On the host they would take minutes.
void shorten_for_host(Job& job) {
  constexpr double kLongFlops = 1e10;
  constexpr std::pair<std::string_view, const char*> kFewer[] = {{"warmup", "0"}, {"repeat", "2"}};
  const auto is_long = [](const Problem& p) { return flop_count(p) >= kLongFlops; };
  if (std::ranges::none_of(job.problems, is_long)) return;

  std::string changes;
  for (const auto& [name, count] : kFewer) {
    if (chosen(job.flags, find_flag(name))) continue;
    job.flags[name] = {count, ""};
    changes += fmt::format(" -{}={}", name, count);
  }
  if (changes.empty()) return;
  job.settings.run = read_settings(job.flags).run;
  job.notes.push_back("fewer repeats than on a GPU, to save time:" + changes);
}

RunRecord describe_run(const Job& job, const Invocation& call, const Backends& backends) {
  const RunOptions& options = job.settings.run;
  const bool host = on_host(backends);
  RunRecord run{.version = kVersion,
                .commit = kCommit,
                .date = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr))),
                .command = call.command,
                .device = host ? host_facts() : gpu_facts(),
                .backends = {},
                .method = {.timer = to_text(host ? Timer::kCpu : options.timer),
                           .cold_cache = options.cold_cache && !host,
                           .warmup = options.warmup,
                           .repeat = options.repeat},
                .notes = job.notes,
                .rerun_flags = rerun_flags(job.flags),
                .by_kernel = options.kernel_filter.has_value()};
  for (const fmha_backend* backend : backends) {
    run.backends.push_back({backend->name, probe(*backend).note});
    if (backend->memory != FMHA_HOST_MEMORY) continue;
    run.notes.push_back(fmt::format("{}the {} backend runs on the host: these are not GPU timings",
                                    gpu_count() == 0 ? "no GPU was found, and " : "",
                                    backend->name));
  }
  return run;
}

TableOptions table_options(const Settings& settings, const Backends& backends) {
  TableOptions options{
      .show_kernel = settings.kname || settings.verbose || settings.run.kernel_filter,
      .verbose = settings.verbose};
  for (const fmha_backend* backend : backends) {
    for (const fmha_kernel_info& kernel : list_kernels(*backend)) {
      options.kernel_width = std::max(options.kernel_width, std::strlen(kernel.name));
    }
  }
  return options;
}

int conclude(const Summary& summary, std::ostream& err) {
  for (const Status status : {Status::kFail, Status::kError}) {
    if (summary.count(status) == 0) continue;
    err << fmt::format(
        "{} ({}): {}\n", status == Status::kFail ? "FAIL" : "error",
        summary.count(status) > 1 ? fmt::format("first of {}", summary.count(status)) : "1 case",
        summary.first_message(status));
    return kExitFailure;
  }
  if (summary.count(Status::kPass) + summary.count(Status::kUnverified) > 0) return kExitSuccess;
  if (summary.count(Status::kUnsupported) == 0) {
    throw UsageError(summary.first_message(Status::kInvalid));
  }
  err << "unsupported: " << summary.first_message(Status::kUnsupported) << '\n';
  return kExitFailure;
}

Summary run_cases(const Job& job, const Backends& backends, const RunRecord& run,
                  const Console& console) {
  const Settings& settings = job.settings;
  std::optional<ResultFile> file;
  if (settings.json) file.emplace(settings.jsonfile, console.out, run);

  Progress progress(console, job.problems.size());
  RunOptions options = settings.run;
  options.on_stage = [&](const std::string& stage) { progress.show(stage); };
  Runner runner(backends, options);

  std::ostream& out = settings.jsonfile == "-" ? console.err : console.out;
  const Table table(run, job.problems, table_options(settings, backends));
  Summary summary(backends.front()->name);
  out << table.head() << std::flush;
  for (const Problem& problem : job.problems) {
    const std::vector<Result> results = runner.run(problem);
    progress.advance();
    summary.add(results);
    out << table.rows(results) << std::flush;
    if (!file) continue;
    for (const Result& result : results) file->add(result);
  }
  if (file) file->finish();
  out << '\n' << summary.text() << std::flush;
  return summary;
}

}  // namespace

int bench(const Invocation& call) {
  Job job = read_job(call);
  if (job.settings.dry_run) {
    print_dry_run(job, call.console.out);
    return kExitSuccess;
  }
  const Backends backends = select_backends(job.settings, call.backends);
  if (on_host(backends)) shorten_for_host(job);
  const RunRecord run = describe_run(job, call, backends);
  try {
    return conclude(run_cases(job, backends, run, call.console), call.console.err);
  } catch (const std::system_error& error) {
    refuse_output("jsonfile", job.settings.jsonfile, error.code());
  }
}

}  // namespace fmha::cli
