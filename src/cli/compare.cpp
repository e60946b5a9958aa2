// `compare`: whether NEW is worse than BASE.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <ostream>
#include <set>

#include "cli/errors.hpp"
#include "cli/extras.hpp"
#include "cli/output.hpp"
#include "cli/selection.hpp"
#include "compare/rerun.hpp"
#include "compare/text.hpp"
#include "problem/text.hpp"
#include "results/files.hpp"
#include "results/layout.hpp"
#include "results/remarks.hpp"

namespace fmha::cli {
namespace {

namespace fs = std::filesystem;
using gate::Runs;

void check_usage(const Invocation& call, const Settings& settings) {
  check_backend_names(settings.backends, call.backends);
  if (call.files.size() != 2) {
    throw UsageError(fmt::format(
        "compare takes BASE and NEW, and got {}; join a side's files with commas, as in "
        "`compare a.json,b.json new.json`",
        counted(call.files.size(), "name")));
  }
  if (settings.format != Format::kTable && settings.format != Format::kMarkdown) {
    const Value& format = call.flags.at("format");
    refuse(format, format.text, "does not apply to compare; use table or md");
  }
}

Runs read_side(const std::string& list) {
  std::error_code absent;
  std::vector<std::string_view> paths = {list};
  if (!fs::exists(list, absent)) paths = split(list, ',');
  std::erase(paths, "");
  if (paths.empty()) throw UsageError(fmt::format("'{}' names no file; give one", excerpt(list)));
  Runs runs;
  for (const std::string_view name : paths) {
    const std::string path(name);
    if (std::ranges::any_of(runs, [&](const auto& run) { return is_same_file(run.path, path); })) {
      throw UsageError(fmt::format(
          "{} is twice on one side, which would pass for a run with no noise; give it once",
          excerpt(path)));
    }
    runs.push_back(read_results(path));
  }
  return runs;
}

// As the file spells it.
std::string find_peer(const SavedRun& run, const std::string& name) {
  std::set<std::string> backends;
  for (const SavedResult& result : run.results) {
    if (lower_case(result.backend) == lower_case(name)) return result.backend;
    backends.insert(result.backend);
  }
  throw UsageError(fmt::format(
      "-relative-to={}, but {} has no result of that backend{}; run each side with both, as in "
      "-backend=native,cudnn",
      excerpt(name), excerpt(run.path),
      backends.empty() ? ""
                       : ", only of " + excerpt(alternatives({backends.begin(), backends.end()}))));
}

void check_comparable(const SavedRun& first, const SavedRun& run) {
  std::string reason = why_devices_differ(first, run);
  if (reason.empty()) reason = why_methods_differ(first, run);
  if (reason.empty()) return;
  throw UsageError(fmt::format(
      "these times cannot be compared: {}; measure both alike, or compare ratios to a peer that "
      "both ran, with -relative-to=BACKEND",
      reason));
}

gate::Comparison judge(const Invocation& call, const Settings& settings, const Runs& base,
                       const Runs& fresh, const std::string& peer) {
  const auto retimer = [&](const std::vector<gate::Entry>& suspects) {
    call.console.err << fmt::format("timing {} again\n", counted(suspects.size(), "suspect"));
    Settings own = settings;
    const Invocation equipped = with_kernels(call, own);
    return gate::retime(suspects, equipped, own);
  };
  gate::Comparison comparison = gate::compare(base, fresh, {settings.threshold, peer},
                                              settings.rerun ? retimer : gate::Retimer());
  note_unseen_keys(fresh, comparison.notes);
  if (!peer.empty() && !comparison.mean && !comparison.regresses()) {
    throw UsageError(fmt::format(
        "-relative-to={} leaves nothing to compare: no case of another backend has a time beside "
        "it on both sides; run each side with both, as in -backend=native,cudnn",
        excerpt(peer)));
  }
  return comparison;
}

}  // namespace

int compare(const Invocation& call) {
  const Settings settings = read_settings(call.flags);
  check_usage(call, settings);
  const Runs base = read_side(call.files[0]);
  const Runs fresh = read_side(call.files[1]);
  const auto has_work = [](auto& run) { return std::ranges::any_of(run.results, gate::works); };
  if (std::ranges::none_of(base, has_work)) {
    throw UsageError(
        fmt::format("{} has no results that worked, so anything would pass; give a good run",
                    excerpt(call.files[0])));
  }
  std::vector<const SavedRun*> runs;
  for (const Runs* side : {&base, &fresh}) {
    for (const SavedRun& run : *side) runs.push_back(&run);
  }
  std::string peer;
  std::vector<std::string> inputs;
  for (const SavedRun* run : runs) {
    inputs.push_back(run->path);
    if (settings.relative_to.empty()) {
      check_comparable(base.front(), *run);
    } else {
      peer = find_peer(*run, settings.relative_to);
    }
  }

  const Destination output{"o", settings.output.empty() ? "-" : settings.output, FileKind::kReport};
  const Outputs outputs(call, settings, {output}, result_inputs(inputs));
  const gate::Comparison comparison = judge(call, settings, base, fresh, peer);
  const Format format = call.flags.contains("format")
                            ? settings.format
                            : format_by_ending(settings.output, Format::kTable);
  write_output(output,
               format == Format::kMarkdown
                   ? gate::as_markdown(comparison, base, fresh, settings.verbose)
                   : gate::as_table(comparison, base, fresh),
               call.console.out);
  if (output.path != "-") call.console.out << gate::headline(comparison) << '\n';
  return comparison.passes() ? kExitSuccess : kExitFailure;
}

}  // namespace fmha::cli
