#include "compare/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>

#include "problem/text.hpp"
#include "report/markup.hpp"
#include "results/layout.hpp"

namespace fmha::gate {
namespace {

// In the order of the enumerators.
constexpr std::array kWords = {"broken", "missing", "slower", "unsure",
                               "same",   "faster",  "new",    "untimed"};

constexpr std::size_t kMostCommentBytes = 60'000;  // GitHub takes 65,536 characters

std::string word_of(Verdict verdict) { return kWords.at(static_cast<std::size_t>(verdict)); }

std::string interval_of(const Ratio& ratio) {
  return fmt::format("{:.3f}..{:.3f}", ratio.low, ratio.high);
}

bool has_reruns(const Comparison& comparison) {
  return std::ranges::any_of(comparison.rows, [](const Row& row) { return row.reruns > 0; });
}

// Of all but the case, which comes last.
std::vector<Column> columns_of(const Comparison& comparison, bool reruns) {
  const std::string unit = comparison.rules.peer.empty() ? " ms" : "/peer";
  std::vector<Column> columns = {
      {"verdict", Align::kLeft}, {"ratio"}, {"interval"}, {"base" + unit}, {"new" + unit}};
  if (reruns) columns.push_back({"reruns"});
  return columns;
}

Cells cells_of(const Row& row, bool reruns) {
  Cells cells = {word_of(row.verdict), "-", "-", "-", "-"};
  if (row.ratio) {
    const std::string mark = row.throttled ? "^" : "";
    cells = {cells[0], fmt::format("{:.3f}", row.ratio->value), interval_of(*row.ratio),
             mark + format_figure(row.base), mark + format_figure(row.fresh)};
  }
  if (reruns) cells.push_back(std::to_string(row.reruns));
  return cells;
}

std::string name_of(const CaseKey& key) {
  return to_text(CaseKey{excerpt(key.id), excerpt(key.backend), excerpt(key.kernel)});
}

std::string describe(const Runs& runs) {
  const RunRecord& first = runs.front().record;
  std::string text = excerpt(runs.front().path);
  if (runs.size() > 1) text += fmt::format(" and {} more", runs.size() - 1);
  if (!first.commit.empty()) text += ", commit " + excerpt(first.commit);
  return text + ", on " + excerpt(first.device.name);
}

std::string rule_of(const Rules& rules) {
  return fmt::format("new time over base time{}; threshold {}%",
                     rules.peer.empty() ? "" : ", each over that of " + excerpt(rules.peer),
                     rules.threshold);
}

std::string mean_of(const Comparison& comparison) {
  if (!comparison.mean) return "no case has a time on both sides";
  const auto timed =
      std::ranges::count_if(comparison.rows, &std::optional<Ratio>::has_value, &Row::ratio);
  return fmt::format("geometric mean {:.3f} ({}) of {}", comparison.mean->value,
                     interval_of(*comparison.mean),
                     counted(static_cast<std::size_t>(timed), "case"));
}

// Stops once `text` has `most` bytes.
void add_markdown_table(std::string& text, const Comparison& comparison, std::span<const Row> rows,
                        std::size_t most) {
  const bool reruns = has_reruns(comparison);
  std::vector<Column> columns = columns_of(comparison, reruns);
  columns.push_back({"case", Align::kLeft});
  text += markdown_head(columns);
  for (; !rows.empty() && text.size() < most; rows = rows.subspan(1)) {
    const Row& row = rows.front();
    Cells cells = cells_of(row, reruns);
    if (row.verdict <= Verdict::kUnsure) cells.front() = fmt::format("**{}**", cells.front());
    cells.push_back(markdown_code(name_of(row.key)));
    if (!row.remark.empty()) cells.back() += "<br>" + markdown_text(excerpt(row.remark));
    text += markdown_row(cells);
  }
  if (!rows.empty()) text += fmt::format("\nAnd {} more, which `-verbose` lists.\n", rows.size());
}

}  // namespace

std::string headline(const Comparison& comparison) {
  std::array<std::size_t, kWords.size()> counts{};
  for (const Row& row : comparison.rows) ++counts.at(static_cast<std::size_t>(row.verdict));
  std::string tally;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] > 0)
      tally += fmt::format("{} {} {}", tally.empty() ? "" : ",", counts[i], kWords[i]);
  }
  if (comparison.passes()) return "no regression:" + tally;
  return (comparison.regresses() ? "REGRESSION:" : "UNDECIDED:") + tally;
}

std::string as_table(const Comparison& comparison, const Runs& base, const Runs& fresh) {
  std::string text = wrap("base:   ", describe(base)) + wrap("new:    ", describe(fresh)) +
                     wrap("ratio:  ", rule_of(comparison.rules));
  for (const std::string& note : comparison.notes) text += wrap("note:   ", note);

  const bool reruns = has_reruns(comparison);
  std::vector<Column> columns = columns_of(comparison, reruns);
  std::vector<Cells> rows;
  for (const Row& row : comparison.rows) {
    const Cells& cells = rows.emplace_back(cells_of(row, reruns));
    for (std::size_t i = 0; i < cells.size(); ++i) {
      columns[i].width = std::max(columns[i].width, cells[i].size());
    }
  }
  // A case's name stays on its row, however long, so that grep finds the two together.
  const auto add_line = [&](std::string figures, const std::string& name) {
    figures.pop_back();
    text += fmt::format("{}  {}\n", figures, name);
  };
  text += '\n';
  add_line(format_titles(columns), "case");
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Row& row = comparison.rows[i];
    add_line(format_row(columns, rows[i]), name_of(row.key));
    if (!row.remark.empty()) text += wrap("    ", excerpt(row.remark));
  }
  return text + fmt::format("\n{}\n{}\n", mean_of(comparison), headline(comparison));
}

std::string as_markdown(const Comparison& comparison, const Runs& base, const Runs& fresh,
                        bool every_row) {
  std::string text =
      fmt::format("### {}\n\n- {}\n- base: {}\n- new: {}\n- ratio: {}\n", headline(comparison),
                  mean_of(comparison), markdown_text(describe(base)),
                  markdown_text(describe(fresh)), markdown_text(rule_of(comparison.rules)));
  for (const std::string& note : comparison.notes) {
    text += fmt::format("- note: {}\n", markdown_text(note));
  }
  const std::size_t most = every_row ? text.max_size() : kMostCommentBytes;
  const std::vector<Row>& rows = comparison.rows;
  const auto others =
      std::ranges::find_if(rows, [](const Row& row) { return row.verdict > Verdict::kUnsure; });
  if (others != rows.begin()) {
    add_markdown_table(text += '\n', comparison, {rows.begin(), others}, most);
  }
  if (others != rows.end()) {
    text += fmt::format("\n<details><summary>{} with no sign of a regression</summary>\n\n",
                        counted(static_cast<std::size_t>(rows.end() - others), "case"));
    add_markdown_table(text, comparison, {others, rows.end()}, most);
    text += "\n</details>\n";
  }
  return text;
}

}  // namespace fmha::gate
