// The main command: run, check and time.
#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "cli/dry_run.hpp"
#include "cli/outcome.hpp"
#include "cli/recorder.hpp"
#include "cli/specs.hpp"
#include "job/fit.hpp"
#include "job/gpus.hpp"
#include "job/job.hpp"
#include "job/supervision.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "results/layout.hpp"
#include "shard/parallel.hpp"
#include "shard/resume.hpp"
#include "sweep/spec_file.hpp"

namespace fmha::cli {
namespace {

void refuse_foreign_flags(const Flags& flags) {
  for (const RunFlag& flag : run_flags()) {
    if (!flags.contains(flag.info.name)) continue;
    if (flag.topic == Topic::kFiles) {
      throw UsageError(
          fmt::format("{} belongs to compare, merge or report; leave it out, and see --help=files. "
                      "A run writes "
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
  ResultRecorder recorder(job, backends, run, console, std::move(earlier));
  const std::vector<RunRecord> records = gpus.records(run);
  RunOptions options = job.settings.run;
  options.on_stage = [&](const std::string& stage) { recorder.show(stage); };
  const shard::Work work{
      .sweep = job.problems,
      .positions = recorder.open_positions(),
      .backends_for = [&](std::size_t position) { return recorder.open_backends(position); },
      .options = options,
      .deliver =
          [&](std::size_t gpu, std::size_t position, std::vector<Result> results) {
            recorder.add(position, std::move(results), records[gpu]);
          }};
  try {
    keep_results([&] { shard::run_on_each(gpus.supervisors(), work); },
                 [&](bool complete) { recorder.finish(complete); });
  } catch (const std::system_error&) {
    if (recorder.has_journalled_results()) {
      console.err << wrap(
          "note: ", fmt::format("the finished results are in {}, and -resume goes on from there",
                                excerpt(journal_of(job.settings.jsonfile))));
    }
    throw;
  }
  if (recorder.left_file_alone()) console.err << left_alone_note(job.settings.jsonfile);
  // A wrong result or a backend's error matters more than the file.
  const Summary& summary = recorder.summary();
  if (recorder.failed_dumps() > 0 &&
      recorder.failed_dumps() == summary.count(Status::kError) + summary.count(Status::kFail)) {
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
  const Backends backends = fit_to_machine(job, call, gpus.first());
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
