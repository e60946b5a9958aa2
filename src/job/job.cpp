#include "job/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "job/selection.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "results/files.hpp"
#include "results/layout.hpp"
#include "results/remarks.hpp"
#include "shard/join.hpp"
#include "shard/resume.hpp"
#include "shard/split.hpp"
#include "sweep/load.hpp"
#include "sweep/models.hpp"
#include "sweep/sweep.hpp"

namespace fmha {
namespace {

constexpr std::string_view kSeedNote = "-seed=0 drew the seed ";

void check_some_valid(const std::vector<Problem>& problems) {
  const auto valid = [](const Problem& problem) { return !why_invalid(problem); };
  if (std::ranges::none_of(problems, valid)) throw UsageError(*why_invalid(problems.front()));
}

std::string default_jsonfile(const std::vector<Problem>& problems, const Settings& settings) {
  const Direction first = problems.front().direction;
  const bool alike =
      std::ranges::all_of(problems, [&](const Problem& p) { return p.direction == first; });
  const std::string shard =
      settings.shard_count > 1 ? fmt::format(".{}of{}", settings.shard, settings.shard_count) : "";
  return fmt::format("fmha_{}{}.json", alike ? to_text(first) : "bench", shard);
}

void check_run_flags(const Settings& settings) {
  if (settings.num_kernels) {
    throw UsageError("-num-kernels applies only to stress; use -kernel-filter to choose kernels");
  }
  if (settings.arch) {
    throw UsageError(
        "-arch applies only to stress; a run compiles for its own GPU, so leave it out");
  }
  if (settings.format == Format::kHtml) {
    throw UsageError(
        "-format=html belongs to report; run with -jsonfile=run.json, and then `fmha_bench report "
        "run.json -o report.html`");
  }
  if (settings.all_devices && settings.isolate == false) {
    throw UsageError("-device=all needs a worker process for each GPU; leave out -isolate=0");
  }
  if (!settings.run.dump.empty() &&
      (settings.all_devices || settings.shard_count > 1 || settings.resume)) {
    throw UsageError(fmt::format(
        "-dump={} holds one problem of one process; leave out -shard, -resume and -device=all",
        excerpt(settings.run.dump)));
  }
  if (!settings.resume) return;
  if (settings.format == Format::kCk) {
    throw UsageError("-resume cannot read the JSON of -format=ck back; leave one of them out");
  }
  if (settings.jsonfile == "-" || is_stream(settings.jsonfile)) {
    throw UsageError(fmt::format("-resume cannot read -jsonfile={} back; name a regular file",
                                 excerpt(settings.jsonfile)));
  }
}

// Of the run that -resume goes on with, if that drew one.
std::optional<std::uint64_t> earlier_seed(const Settings& settings) {
  const auto earlier = settings.resume ? shard::read_earlier(settings.jsonfile) : std::nullopt;
  if (!earlier) return std::nullopt;
  for (const std::string& note : earlier->run.record.notes) {
    if (note.starts_with(kSeedNote)) return std::strtoull(&note[kSeedNote.size()], nullptr, 10);
  }
  return std::nullopt;
}

void take_shard(Job& job) {
  const Settings& settings = job.settings;
  const auto parts = shard::split(job.problems, shard::all_of(job.problems), settings.shard_count);
  job.positions = parts[settings.shard];
  job.shards = {{settings.shard}, settings.shard_count, shard::digest(job.problems, parts)};
  if (settings.shard_count == 1) return;
  job.notes.push_back(fmt::format("{}{}/{} has {} of the sweep's {}", shard::kShardNote,
                                  settings.shard, settings.shard_count, job.positions.size(),
                                  counted(job.problems.size(), "case")));
}

void note_dropout(Job& job) {
  constexpr std::size_t kMostNotes = 4;  // the JSON has every case's
  std::set<double> noted;
  for (const Problem& p : job.problems) {
    if (p.p_drop == 0 || noted.size() == kMostNotes || !noted.insert(p.p_drop).second) continue;
    job.notes.push_back(fmt::format("-p_drop={} keeps a weight with probability {}/256 = {}",
                                    p.p_drop, 256 - drop_256ths(p), keep_probability(p)));
  }
}

std::vector<InputPath> inputs_of(const std::vector<Problem>& problems, const Suite& suite) {
  std::set<std::string> loads;
  for (const Problem& problem : problems) loads.insert(problem.load);
  std::vector<InputPath> inputs = {{"the suite -config=", suite.file}};
  for (const std::string& path : loads) inputs.push_back({"the inputs -load=", path});
  return inputs;
}

void check_dump(const Job& job) {
  const std::string& path = job.settings.run.dump;
  for (Problem problem : job.problems) {
    problem.direction = job.problems.front().direction;
    if (problem == job.problems.front()) continue;
    throw UsageError(fmt::format(
        "-dump={} holds one problem, and this sweep has several; give each flag one value",
        excerpt(path)));
  }
}

}  // namespace

bool is_sweep(const Job& job) {
  return job.flags.contains("config") || std::ranges::any_of(job.problems, [&](Problem problem) {
           problem.direction = job.problems.front().direction;
           return problem != job.problems.front();
         });
}

Job read_job(const Context& context) {
  const auto config = context.flags.find("config");
  const Suite suite = config == context.flags.end() ? Suite{} : load_suite(config->second.text);

  Job job;
  job.flags = overlay(suite.shared, context.flags);
  if (read_settings(job.flags).format == Format::kCk)
    job.flags.try_emplace("cache", Value{"warm", ""});
  job.settings = read_settings(job.flags);
  check_run_flags(job.settings);
  check_backend_names(job.settings.backends, context.backends);

  std::uint64_t seed = draw_seed();
  job.problems = expand(suite, context.flags, seed);
  check_some_valid(job.problems);

  Settings& settings = job.settings;
  if (settings.json && settings.jsonfile.empty())
    settings.jsonfile = default_jsonfile(job.problems, settings);

  if (std::ranges::count(job.problems, seed, &Problem::seed) > 0) {
    if (settings.shard_count > 1) {
      throw UsageError(fmt::format(
          "-seed=0 would draw another seed for each shard; give them all one, such as -seed={}",
          seed));
    }
    if (const auto earlier = earlier_seed(settings); earlier > 0) {
      seed = *earlier;
      job.problems = expand(suite, context.flags, seed);
    }
    job.notes.push_back(fmt::format("{}{}", kSeedNote, seed));
  }
  note_dropout(job);
  for (std::string& note : load_notes(job.problems)) job.notes.push_back(std::move(note));
  note_unseen_keys(job.problems, job.notes);
  for (std::string& note : model_notes(job.flags)) job.notes.push_back(std::move(note));
  take_shard(job);
  if (!settings.run.dump.empty()) check_dump(job);
  job.inputs = inputs_of(job.problems, suite);
  return job;
}

}  // namespace fmha
