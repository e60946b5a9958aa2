#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <ostream>

#include "cli/commands.hpp"
#include "job/output.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "results/layout.hpp"
#include "results/result_file.hpp"
#include "shard/join.hpp"

namespace fmha::cli {
namespace {

// -jsonfile replaces results as a run does, and -o only where none is lost.
Destination merge_output(const Invocation& call, const Settings& settings) {
  if (!call.files.empty() && settings.output.empty() != settings.jsonfile.empty()) {
    return settings.json ? json_output(settings)
                         : Destination{"o", settings.output, FileKind::kResults};
  }
  const char* const lack = call.files.empty() ? "result files"
                           : settings.json    ? "only one of -o and -jsonfile"
                                              : "-o, or -o - for stdout";
  throw UsageError(fmt::format("merge needs {}; write `fmha_bench merge FILE... -o OUT`", lack));
}

bool has_cases_that_ran(const Document& part) {
  return std::ranges::any_of(part.run.results, has_run);
}

}  // namespace

int merge(const Invocation& call) {
  const Settings settings = read_settings(call.flags);
  const Destination destination = merge_output(call, settings);
  const std::string& output = destination.path;
  const bool replaces = output != "-" && !is_stream(output);
  // An input that is replaced loses nothing, since its results are in the merge.
  std::vector<std::string> others = call.files;
  const bool in_place = replaces && std::erase_if(others, [&](const std::string& path) {
                                      return is_same_file(output, path);
                                    }) > 0;
  const Outputs outputs(call, settings, {destination}, result_inputs(others));

  std::vector<Document> parts;
  parts.reserve(call.files.size());
  for (const std::string& path : call.files) parts.push_back(read_document(path));
  if (replaces && !in_place && !settings.json) check_merge_loses_nothing(output, parts);
  if (replaces && std::ranges::none_of(parts, has_cases_that_ran) && holds_cases_that_ran(output)) {
    call.console.err << left_alone_note(output);
    return kExitFailure;
  }
  const shard::Joined joined = shard::join(std::move(parts));
  try {
    write_document(output, call.console.out, joined.head, joined.gaps.empty(),
                   joined.results.size(), [&](std::size_t i) { return joined.results[i].json; });
    if (replaces) std::filesystem::remove(journal_of(output));
  } catch (const std::system_error& error) {
    refuse_output(destination.flag, output, error.code());
  }
  call.console.err << fmt::format(
      "merged {} from {} into {}\n", counted(joined.results.size(), "result"),
      counted(call.files.size(), "file"), output == "-" ? "stdout" : excerpt(output));
  for (const std::string& gap : joined.gaps) call.console.err << "incomplete: " << gap << '\n';
  return joined.gaps.empty() ? kExitSuccess : kExitFailure;
}

}  // namespace fmha::cli
