// The one place that decides whether a command may write a file.
#pragma once

#include <list>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "job/context.hpp"
#include "job/file_kind.hpp"
#include "results/document.hpp"
#include "results/files.hpp"
#include "sweep/settings.hpp"

namespace fmha {

struct InputPath {
  std::string role;  // "the suite -config="
  std::string path;
};

struct Destination {
  std::string flag;
  std::string path;  // "-" is stdout; empty for none
  FileKind kind;
};

// A command's hold on its outputs. None may be one of its inputs, another of its outputs, a file of
// ours of another kind, or a file that another command is writing.
class Outputs {
 public:
  // The plugins, -specs and -tuning need not be among `inputs`. Throws UsageError, and changes no
  // file. A dry run holds nothing.
  Outputs(const Context& context, const Settings& settings, const std::vector<Destination>& outputs,
          std::vector<InputPath> inputs = {});

 private:
  std::list<FileLock> locks_;
};

// An earlier merge may go, and so may a run whose every case is in `parts`. Throws UsageError.
void check_merge_loses_nothing(const std::string& path, const std::vector<Document>& parts);

// That of -json and -jsonfile.
Destination json_output(const Settings& settings, FileKind kind = FileKind::kResults);

// Each with its journal.
std::vector<InputPath> result_inputs(const std::vector<std::string>& paths);

// Whole or not at all. Throws UsageError.
void write_output(const Destination& output, std::string_view text, std::ostream& standard_output);

// Throws the UsageError for a file that cannot be written.
[[noreturn]] void refuse_output(std::string_view flag, std::string_view path,
                                const std::error_code& cause);

// The note for a file that stays, because nothing ran.
std::string left_alone_note(const std::string& path);

// kCsv or kMarkdown where the name says so.
Format format_by_ending(const std::string& path, Format otherwise);

}  // namespace fmha
