// What a file is, by its contents and failing that by its ending.
#pragma once

#include <string>
#include <string_view>

namespace fmha {

enum class FileKind {
  kForeign,  // also one that is absent or empty
  kResults,
  kJournal,
  kSelftest,
  kTuning,
  kList,  // a suite, or specs
  kDump,
  kTensors,  // from elsewhere
  kCode,
  kReport
};

// Also of a damaged file, and of one of a later release.
FileKind kind_of(const std::string& path);

// "a result file"
std::string_view to_text(FileKind kind);

}  // namespace fmha
