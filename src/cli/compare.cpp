// `compare`: whether NEW is worse than BASE.
#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "cli/specs.hpp"
#include "compare/rerun.hpp"
#include "compare/sides.hpp"
#include "compare/text.hpp"
#include "job/output.hpp"
#include "job/selection.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "results/layout.hpp"
#include "results/remarks.hpp"

namespace fmha::cli {
namespace {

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
  const Runs base = gate::read_side(call.files[0]);
  const Runs fresh = gate::read_side(call.files[1]);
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
      gate::check_comparable(base.front(), *run);
    } else {
      peer = gate::find_peer(*run, settings.relative_to);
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
