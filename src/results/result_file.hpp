#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "results/document.hpp"
#include "results/files.hpp"
#include "results/record.hpp"

namespace fmha {

// Writes a result file of `count` results, whose texts it asks for one by one. `path` "-" is
// `standard_output`. Throws std::system_error.
void write_document(const std::string& path, std::ostream& standard_output, std::string head,
                    bool complete, std::size_t count,
                    const std::function<std::string(std::size_t)>& result);

// The JSON file of one run. It is always valid, and replaced at intervals; between them,
// PATH.journal holds every finished result. An older file and its journal stay until a case has
// run. Standard output, a pipe or a device gets the whole document once, at the end. Failures of
// the others throw std::system_error.
class ResultFile {
 public:
  using Clock = std::chrono::steady_clock;

  // `path` "-" is `standard_output`. Both references must outlive the object.
  ResultFile(std::string path, std::ostream& standard_output, const RunRecord& run,
             Clock::duration interval = std::chrono::seconds(2));

  // Takes over an earlier run's results and unknown keys. Call it before any add().
  void keep(const std::string& head, const std::vector<ResultText>& results);

  // The results of the problem at `position`, by which the file is ordered. `its_run` may have run
  // flags of its own.
  void add(std::span<const Result> results, const RunRecord& its_run, std::size_t position);
  void add(const Result& result, const RunRecord& its_run) { add({&result, 1}, its_run, 0); }
  void add(const Result& result) { add(result, run_); }

  // Gives the document one more key, whose value is `json`.
  void attach(std::string_view key, std::string_view json);

  // Writes the file for the last time and removes the journal.
  void finish(bool complete = true);

  // After finish(): nothing ran, so the older results are still there.
  bool is_left_alone() const { return left_alone_; }
  bool has_journalled_results() const { return journal_ && !entries_.empty(); }

 private:
  // A result's text lies in the journal, where there is one, so that a long sweep's is not held.
  struct Entry {
    std::size_t position;
    std::uint64_t offset;
    std::size_t bytes;
    std::string text;
  };

  std::string head() const;
  void begin();
  void store(std::span<const ResultText> results);
  void save(bool complete);

  std::string path_;
  std::string journal_path_;        // empty for a stream
  std::unique_ptr<Draft> journal_;  // null until the run has taken the file over
  bool left_alone_ = false;
  std::ostream& standard_output_;
  const RunRecord& run_;
  std::string earlier_head_;
  std::vector<Entry> entries_;
  std::string ck_objects_;
  std::string attachments_;
  Clock::duration interval_;
  Clock::time_point next_save_;
};

}  // namespace fmha
