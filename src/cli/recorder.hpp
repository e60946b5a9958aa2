#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/printer.hpp"
#include "cli/progress.hpp"
#include "job/job.hpp"
#include "results/result_file.hpp"
#include "results/summary.hpp"
#include "shard/resume.hpp"

namespace fmha::cli {

// Takes a job's results in any order, and those that -resume keeps. Each is filed at once, and
// printed when all before it have been. Failures of the file throw std::system_error.
class ResultRecorder {
 public:
  // Prints the head. The references must outlive it.
  ResultRecorder(const Job& job, const Backends& backends, const RunRecord& run,
                 const Console& console, std::optional<Document> earlier);

  // What has no result yet.
  shard::Positions open_positions() const { return {open_.begin(), open_.end()}; }
  Backends open_backends(std::size_t position) const;

  void show(const std::string& stage) { progress_->show(stage); }
  void add(std::size_t position, std::vector<Result> results, const RunRecord& its_run);
  void finish(bool complete);

  const Summary& summary() const { return summary_; }
  std::size_t failed_dumps() const { return failed_dumps_; }
  bool left_file_alone() const { return file_ && file_->is_left_alone(); }
  bool has_journalled_results() const { return file_ && file_->has_journalled_results(); }

 private:
  void print_before(std::size_t position);

  const Backends& backends_;
  std::optional<ResultFile> file_;
  std::optional<Printer> printer_;
  std::optional<Progress> progress_;
  Summary summary_;
  std::set<std::size_t> open_;
  shard::ResultsAt unprinted_;
  std::size_t failed_dumps_ = 0;
};

}  // namespace fmha::cli
