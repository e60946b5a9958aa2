// The main command: run, check and time.
#include <fmt/chrono.h>
#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <ostream>

#include "backends/registry.hpp"
#include "cli/errors.hpp"
#include "cli/job.hpp"
#include "cli/printer.hpp"
#include "cli/progress.hpp"
#include "cli/selection.hpp"
#include "cli/version.hpp"
#include "results/result_file.hpp"
#include "results/summary.hpp"

namespace fmha::cli {
namespace {

bool on_host(const Backends& backends) {
  return std::ranges::all_of(backends, [](auto* b) { return b->memory == FMHA_HOST_MEMORY; });
}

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
                .by_kernel = options.kernel_filter.has_value(),
                .format = job.settings.format};
  for (const fmha_backend* backend : backends) {
    run.backends.push_back({backend->name, probe(*backend).note});
    if (backend->memory != FMHA_HOST_MEMORY) continue;
    run.notes.push_back(fmt::format("{}the {} backend runs on the host: these are not GPU timings",
                                    gpu_count() == 0 ? "no GPU was found, and " : "",
                                    backend->name));
  }
  return run;
}

// Says which backends ran nothing while others did. That fails the run if the backend was named and
// lists kernels, because one of them may have been lost. A library's refusal is only its limit.
int check_idle_backends(const Summary& summary, const Settings& settings, const Backends& backends,
                        std::ostream& err) {
  int status = kExitSuccess;
  for (const fmha_backend* backend : backends) {
    const std::optional<std::string> reason = summary.why_idle(backend->name);
    if (!reason) continue;
    const bool fails = is_named(*backend, settings.backends) && !list_kernels(*backend).empty();
    err << fmt::format("{}: {} ran no case: {}\n", fails ? "unsupported" : "note", backend->name,
                       *reason);
    if (fails) status = kExitFailure;
  }
  return status;
}

int conclude(const Summary& summary, const Settings& settings, const Backends& backends,
             std::ostream& err) {
  for (const Status status : {Status::kFail, Status::kError}) {
    if (summary.count(status) == 0) continue;
    err << fmt::format(
        "{} ({}): {}\n", status == Status::kFail ? "FAIL" : "error",
        summary.count(status) > 1 ? fmt::format("first of {}", summary.count(status)) : "1 case",
        summary.first_message(status));
    return kExitFailure;
  }
  if (summary.count(Status::kPass) + summary.count(Status::kUnverified) > 0) {
    return check_idle_backends(summary, settings, backends, err);
  }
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

  Printer printer(job, backends, run, console);
  Summary summary(backends.front()->name);
  std::size_t failed_dumps = 0;
  for (const Problem& problem : job.problems) {
    const std::vector<Result> results = runner.run(problem);
    progress.advance();
    summary.add(results);
    failed_dumps += std::ranges::count_if(results, &Result::dump_failed);
    printer.print(results);
    if (!file) continue;
    for (const Result& result : results) file->add(result);
  }
  if (file) file->finish();
  printer.finish(summary);
  // A wrong result or a backend's error matters more than the file.
  if (failed_dumps > 0 &&
      failed_dumps == summary.count(Status::kError) + summary.count(Status::kFail)) {
    throw UsageError(summary.first_message(Status::kError));
  }
  return summary;
}

}  // namespace

int bench(const Invocation& call) {
  Job job = read_job(call);
  if (job.settings.dry_run) {
    print_dry_run(job, call.console.out);
    return kExitSuccess;
  }
  Backends backends = select_backends(job.settings, call.backends);
  leave_out_slow_emulators(job, backends);
  if (is_slow(job, backends)) shorten(job);
  const RunRecord run = describe_run(job, call, backends);
  try {
    return conclude(run_cases(job, backends, run, call.console), job.settings, backends,
                    call.console.err);
  } catch (const std::system_error& error) {
    refuse_output("jsonfile", job.settings.jsonfile, error.code());
  }
}

}  // namespace fmha::cli
