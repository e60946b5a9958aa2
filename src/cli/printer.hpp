#pragma once

#include <iosfwd>
#include <vector>

#include "cli/cli.hpp"
#include "job/job.hpp"
#include "report/writer.hpp"
#include "results/summary.hpp"
#include "results/table.hpp"

namespace fmha::cli {

// Prints a run as it goes: as a table, or in another format with all else on stderr.
class Printer {
 public:
  // Prints the head. `job`, `run` and `console` must outlive it.
  Printer(const Job& job, const Backends& backends, const RunRecord& run, const Console& console);

  void print(const std::vector<Result>& results);  // those of one problem
  void finish(const Summary& summary, bool complete = true);

 private:
  std::string ck_kernel(const Result& result) const;

  const RunRecord& run_;
  TableOptions options_;
  Table table_;
  std::ostream& out_;
  std::ostream& err_;
  SavedRun saved_;
  std::unique_ptr<reports::Writer> writer_;  // null for the table and ck_tile's lines
};

}  // namespace fmha::cli
