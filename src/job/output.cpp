#include "job/output.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <ostream>
#include <set>

#include "plugins/plugins.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "shard/join.hpp"

namespace fmha {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_to_replace(const Destination& output, std::string_view victim) {
  throw UsageError(fmt::format("-{}={} would overwrite {}; give it another name", output.flag,
                               excerpt(output.path), victim));
}

void check_apart(const Destination& output, const std::string& path,
                 const std::vector<InputPath>& others) {
  for (const InputPath& other : others) {
    if (is_same_file(path, other.path)) refuse_to_replace(output, other.role + excerpt(other.path));
  }
}

// Replacing it would cut the shell's descriptor off from the file, and erase what that held.
void check_not_redirected(const Destination& output) {
  for (const std::string_view stream : {"stdout", "stderr"}) {
    if (!is_same_file(output.path, fs::path("/dev") / stream)) continue;
    throw UsageError(fmt::format(
        "-{}={} is also where {} goes; give it another name, or leave out the redirection",
        output.flag, excerpt(output.path), stream));
  }
}

void check_kind(const Destination& output) {
  FileKind found = kind_of(output.path);
  const FileKind beside = kind_of(journal_of(output.path));
  if (found == FileKind::kForeign && beside == FileKind::kJournal) found = FileKind::kResults;
  if (found != FileKind::kForeign && found != output.kind)
    refuse_to_replace(output, to_text(found));
  if (output.kind != FileKind::kResults) return;
  if (beside == FileKind::kForeign || beside == FileKind::kJournal) return;
  refuse_to_replace(output, fmt::format("{} with its journal", to_text(beside)));
}

}  // namespace

Outputs::Outputs(const Context& context, const Settings& settings,
                 const std::vector<Destination>& outputs, std::vector<InputPath> inputs) {
  inputs.push_back({"the specs -specs=", settings.specs});
  inputs.push_back({"the table -tuning=", settings.tuning});
  for (const std::string& entry : context.extras.plugins) {
    inputs.push_back({"the plugin ", plugins::file_of(entry)});
  }
  for (const Destination& output : outputs) {
    if (output.path.empty()) continue;
    check_apart(output, output.path == "-" ? "/dev/stdout" : output.path, inputs);
    if (output.path == "-") continue;
    try {
      check_writable(output.path);
      if (is_stream(output.path)) continue;
      check_not_redirected(output);
      if (output.kind == FileKind::kResults) {
        check_apart(output, journal_of(output.path), inputs);
        inputs.push_back({"the journal ", journal_of(output.path)});
      }
      inputs.push_back({fmt::format("the output -{}=", output.flag), output.path});
      // Runs of tune at once add to one table.
      if (!settings.dry_run && output.kind != FileKind::kTuning) locks_.emplace_back(output.path);
      check_kind(output);
    } catch (const std::system_error& error) {
      refuse_output(output.flag, output.path, error.code());
    }
  }
}

void check_merge_loses_nothing(const std::string& path, const std::vector<Document>& parts) {
  if (kind_of(path) != FileKind::kResults && kind_of(journal_of(path)) != FileKind::kJournal)
    return;
  const SavedRun old = read_results(path);
  if (std::ranges::count(old.record.notes, shard::kMergeNote) > 0) return;
  std::set<CaseKey> merged;
  for (const Document& part : parts) {
    for (const SavedResult& result : part.run.results) {
      merged.insert(key_of(part.run.record, result));
    }
  }
  for (const SavedResult& result : old.results) {
    const CaseKey key = key_of(old.record, result);
    if (merged.contains(key)) continue;
    throw UsageError(fmt::format(
        "-o={} would overwrite results that no input has, such as {}; name it as an input too, or "
        "give -o another name",
        excerpt(path), excerpt(to_text(key))));
  }
}

Destination json_output(const Settings& settings, FileKind kind) {
  return {"jsonfile", settings.json ? settings.jsonfile : "", kind};
}

std::vector<InputPath> result_inputs(const std::vector<std::string>& paths) {
  std::vector<InputPath> inputs;
  for (const std::string& path : paths) {
    inputs.push_back({"the input ", path});
    inputs.push_back({"the journal of a result file, ", journal_of(path)});
  }
  return inputs;
}

void write_output(const Destination& output, std::string_view text, std::ostream& standard_output) {
  if (output.path == "-") {
    standard_output << text << std::flush;
    return;
  }
  try {
    replace_file(output.path, {text});
  } catch (const std::system_error& error) {
    refuse_output(output.flag, output.path, error.code());
  }
}

void refuse_output(std::string_view flag, std::string_view path, const std::error_code& cause) {
  const std::string output = fmt::format("-{}={}", flag, excerpt(path));
  if (cause == std::errc::operation_would_block) {
    throw UsageError(output +
                     " is being written by another run; wait for it, or give another name");
  }
  const bool full = cause == std::errc::no_space_on_device || cause.value() == EDQUOT;
  throw UsageError(fmt::format("{} cannot be written: {}; {}", output, cause.message(),
                               full ? "make room, or name a file on another disk"
                                    : "name a file in a directory that you can write to"));
}

std::string left_alone_note(const std::string& path) {
  return fmt::format("note: nothing ran, so {} is left as it was\n", excerpt(path));
}

Format format_by_ending(const std::string& path, Format otherwise) {
  const std::string ending = lower_case(fs::path(path).extension().string());
  if (ending == ".csv") return Format::kCsv;
  return ending == ".md" || ending == ".markdown" ? Format::kMarkdown : otherwise;
}

}  // namespace fmha
