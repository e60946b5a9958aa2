// A result file with its text, for those that write it again and must keep keys they do not know.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "results/saved.hpp"

namespace fmha {

struct ResultText {
  std::string json;          // on one line
  std::size_t position = 0;  // of its problem in the sweep; 0 unless that was sharded
};

struct Document {
  SavedRun run;
  std::string head;               // the run's keys but `complete` and `results`, on one line
  std::vector<ResultText> texts;  // one for each of run.results
};

// These throw BadResultFile, which names `path`. A journal is read as far as it is whole.
SavedRun parse_results(std::istream& text, const std::string& path);
Document parse_document(std::istream& text, const std::string& path);
Document parse_journal(std::istream& text, const std::string& path);

// Beside the file that `path` names or links to.
std::string journal_of(const std::string& path);

// Whether the file or its journal has contents.
bool is_begun(const std::string& path);

// What the run that wrote `path` had finished: the file, or its own journal where that has more.
Document read_document(const std::string& path);

// The rest of a sentence that starts with the name of a file past kMaxResultFileBytes.
std::string too_large_a_file();

// `head`, and at any depth the keys of `earlier` that it lacks. An empty command is one of them.
std::string inherit_keys(std::string_view head, std::string_view earlier);

}  // namespace fmha
