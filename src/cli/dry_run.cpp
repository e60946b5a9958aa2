#include "cli/dry_run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "operands/roles.hpp"
#include "results/variation.hpp"

namespace fmha::cli {

void print_dry_run(const Job& job, std::ostream& out) {
  constexpr std::size_t kAmountWidth = 10;
  const Variation variation(job.problems);
  const std::vector<Column> amounts = {{"GFLOP", Align::kRight, kAmountWidth},
                                       {"tensors", Align::kRight, kAmountWidth}};
  std::vector<Column> columns = variation.columns();
  const bool fits = row_width(columns) + kColumnGap + row_width(amounts) <= kPageWidth;
  if (!fits) columns = {{"case", Align::kLeft}};
  columns.insert(fits ? columns.end() : columns.begin(), amounts.begin(), amounts.end());

  if (!variation.shared().empty()) out << wrap("problem:  ", variation.shared()) << '\n';
  out << format_titles(columns);
  double flops = 0;
  double most_bytes = 0;
  for (const std::size_t position : job.positions) {
    const Problem& problem = job.problems[position];
    const std::optional<std::string> fault = why_invalid(problem);
    Cells figures = {"-", "-"};
    const std::optional<std::string> lack = why_unsupported(problem);
    if (!fault && !lack) {
      figures = {format_figure(flop_count(problem) / 1e9), format_bytes(tensor_bytes(problem))};
      flops += flop_count(problem);
      most_bytes = std::max(most_bytes, tensor_bytes(problem));
    }
    Cells cells = fits ? variation.cells(problem) : Cells{variation.heading(problem)};
    cells.insert(fits ? cells.end() : cells.begin(), figures.begin(), figures.end());
    out << format_row(columns, cells);
    if (fault) out << wrap("    invalid: ", *fault);
    if (lack && !fault) out << wrap("    unsupported: ", *lack);
  }
  out << fmt::format("\n{}, {} GFLOP in one launch of each, at most {} of tensors; nothing ran\n",
                     counted(job.positions.size(), "case"), format_figure(flops / 1e9),
                     format_bytes(most_bytes));
  for (const std::string& note : job.notes) out << wrap("note: ", note);
  out << wrap(
      "note: ",
      "tensors are the inputs and outputs alone; a checked run takes several times as much memory");
  if (job.positions.size() < job.problems.size()) {
    out << fmt::format("note: the whole sweep has {}\n", counted(job.problems.size(), "case"));
  }
  if (job.settings.json) out << "note: -dry-run writes no JSON\n";
  if (!job.settings.run.dump.empty()) out << "note: -dry-run writes no dump\n";
}

}  // namespace fmha::cli
