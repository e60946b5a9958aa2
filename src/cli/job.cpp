#include "cli/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "cli/errors.hpp"
#include "cli/selection.hpp"
#include "cli/sweep.hpp"
#include "problem/text.hpp"
#include "results/files.hpp"

namespace fmha::cli {
namespace {

// Above 2^32, apart from the seeds that people type; below 2^53, so every JSON reader keeps it.
std::uint64_t draw_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>(1ULL << 32, 1ULL << 40)(entropy);
}

void check_some_valid(const std::vector<Problem>& problems) {
  const auto valid = [](const Problem& problem) { return !why_invalid(problem); };
  if (std::ranges::none_of(problems, valid)) throw UsageError(*why_invalid(problems.front()));
}

std::string default_jsonfile(const std::vector<Problem>& problems) {
  const Direction first = problems.front().direction;
  const bool alike =
      std::ranges::all_of(problems, [&](const Problem& p) { return p.direction == first; });
  return fmt::format("fmha_{}.json", alike ? to_text(first) : "bench");
}

void check_output(std::string_view flag, const std::string& path) {
  try {
    check_writable(path);
  } catch (const std::system_error& error) {
    refuse_output(flag, path, error.code());
  }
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
  if (path == job.settings.jsonfile) {
    throw UsageError(
        fmt::format("-dump={} is also the JSON file; give it another name", excerpt(path)));
  }
  check_output("dump", path);
}

}  // namespace

Job read_job(const Invocation& call) {
  const auto config = call.flags.find("config");
  const Suite suite = config == call.flags.end() ? Suite{} : load_suite(config->second.text);

  Job job;
  job.flags = overlay(suite.shared, call.flags);
  job.settings = read_settings(job.flags);
  check_backend_names(job.settings.backends, call.backends);

  const std::uint64_t seed = draw_seed();
  job.problems = expand(suite, call.flags, seed);
  check_some_valid(job.problems);
  if (std::ranges::any_of(job.problems, [&](const Problem& p) { return p.seed == seed; })) {
    job.notes.push_back(fmt::format("-seed=0 drew the seed {}", seed));
  }

  Settings& settings = job.settings;
  if (settings.json && settings.jsonfile.empty())
    settings.jsonfile = default_jsonfile(job.problems);
  if (settings.json && settings.jsonfile != "-") check_output("jsonfile", settings.jsonfile);
  if (!settings.run.dump.empty()) check_dump(job);
  return job;
}

void refuse_output(std::string_view flag, std::string_view path, const std::error_code& cause) {
  throw UsageError(
      fmt::format("-{}={} cannot be written: {}; name a file in a directory that you can write to",
                  flag, excerpt(path), cause.message()));
}

}  // namespace fmha::cli
