// The main command: run, check and time.
#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "backends/registry.hpp"
#include "cli/errors.hpp"
#include "cli/extras.hpp"
#include "cli/gpus.hpp"
#include "cli/job.hpp"
#include "cli/ledger.hpp"
#include "cli/outcome.hpp"
#include "cli/selection.hpp"
#include "cli/spec_file.hpp"
#include "cli/supervision.hpp"
#include "problem/text.hpp"
#include "results/layout.hpp"
#include "shard/crew.hpp"
#include "shard/resume.hpp"

namespace fmha::cli {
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

// More than one problem, the direction aside.
bool is_sweep(const Job& job) {
  return job.flags.contains("config") || std::ranges::any_of(job.problems, [&](Problem problem) {
           problem.direction = job.problems.front().direction;
           return problem != job.problems.front();
         });
}

void refuse_foreign_flags(const Flags& flags) {
  for (const RunFlag& flag : run_flags()) {
    if (!flags.contains(flag.info.name)) continue;
    if (flag.topic == Topic::kFiles) {
      throw UsageError(fmt::format(
          "{} belongs to compare, merge or report; leave it out, and see --help. A run writes "
          "-jsonfile=FILE",
          flags.at(flag.info.name).source));
    }
    if (flag.topic != Topic::kFuzz) continue;
    throw UsageError(
        fmt::format("{} applies only to fuzz; write `fmha_bench fuzz`, or leave it out",
                    flags.at(flag.info.name).source));
  }
}

Summary run_cases(const Job& job, const Backends& backends, const RunRecord& run, Gpus& gpus,
                  std::optional<Document> earlier, const Console& console) {
  Ledger ledger(job, backends, run, console, std::move(earlier));
  const std::vector<RunRecord> records = gpus.records(run);
  RunOptions options = job.settings.run;
  options.on_stage = [&](const std::string& stage) { ledger.show(stage); };
  const shard::Work work{
      .sweep = job.problems,
      .positions = ledger.open_positions(),
      .backends_for = [&](std::size_t position) { return ledger.open_backends(position); },
      .options = options,
      .deliver =
          [&](std::size_t gpu, std::size_t position, std::vector<Result> results) {
            ledger.enter(position, std::move(results), records[gpu]);
          }};
  try {
    keep_results([&] { shard::run_on_each(gpus.crew(), work); },
                 [&](bool complete) { ledger.finish(complete); });
  } catch (const std::system_error&) {
    if (ledger.has_journalled_results()) {
      console.err << wrap(
          "note: ", fmt::format("the finished results are in {}, and -resume goes on from there",
                                excerpt(journal_of(job.settings.jsonfile))));
    }
    throw;
  }
  if (ledger.left_file_alone()) console.err << left_alone_note(job.settings.jsonfile);
  // A wrong result or a backend's error matters more than the file.
  const Summary& summary = ledger.summary();
  if (ledger.failed_dumps() > 0 &&
      ledger.failed_dumps() == summary.count(Status::kError) + summary.count(Status::kFail)) {
    throw UsageError(summary.first_message(Status::kError));
  }
  return summary;
}

}  // namespace

int bench(const Invocation& given) {
  Job job = read_job(given);
  refuse_foreign_flags(job.flags);
  const Outputs outputs(
      given, job.settings,
      {json_output(job.settings), {"dump", job.settings.run.dump, FileKind::kDump}}, job.inputs);
  std::optional<Document> earlier;
  if (job.settings.resume) earlier = shard::read_earlier(job.settings.jsonfile);
  if (job.settings.dry_run) {
    if (!job.settings.specs.empty()) load_specs(job.settings.specs);
    if (earlier) {
      const auto finished = shard::take_finished(*earlier, job.problems, job.positions);
      std::erase_if(job.positions, [&](std::size_t at) { return finished.contains(at); });
    }
    print_dry_run(job, given.console.out);
    return kExitSuccess;
  }
  const Invocation call = with_kernels(given, job.settings);
  Gpus gpus(call, job.settings, is_sweep(job));
  const bool by_suite = job.settings.run.verify == Verify::kGpu && !call.flags.contains("v");
  if (by_suite && gpus.first().survey().gpu_count == 0) check_without_gpu(job);
  Backends backends = select_backends(job.settings, call.backends, gpus.first());
  leave_out_slow_emulators(job, backends);
  if (is_slow(job, backends)) shorten(job);
  RunRecord run = describe_run(call, job.settings, backends, gpus.first());
  run.rerun_flags = rerun_flags(job.flags);
  run.shards = job.shards;
  run.notes.insert(run.notes.begin(), job.notes.begin(), job.notes.end());
  if (earlier) {
    shard::check_resumable(earlier->run, run);
    run.notes.push_back(fmt::format("-resume kept {} from the run of {}",
                                    counted(earlier->texts.size(), "result"),
                                    excerpt(earlier->run.record.date)));
  }
  if (job.settings.all_devices) run.notes.push_back(gpus.open_the_rest(backends));
  try {
    const Summary summary = run_cases(job, backends, run, gpus, std::move(earlier), call.console);
    return exit_status(summary, call, job, backends, gpus.first());
  } catch (const std::system_error& error) {
    refuse_output("jsonfile", job.settings.jsonfile, error.code());
  }
}

}  // namespace fmha::cli
