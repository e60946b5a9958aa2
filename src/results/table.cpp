#include "results/table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "results/remarks.hpp"
#include "results/summary.hpp"

namespace fmha {
namespace {

constexpr std::size_t kRatioWidth = 7;
constexpr std::size_t kStatusWidth = std::string_view("unsupported").size();

std::string describe(const std::vector<BackendRecord>& backends) {
  std::string text;
  for (const auto& [name, version] : backends) {
    text += (text.empty() ? "" : ", ") + name;
    if (!version.empty()) text += " (" + version + ")";
  }
  if (backends.size() == 1) return text;
  return fmt::format("{}; ratio is the speed of {} over {}", text, backends[0].name,
                     backends.size() == 2 ? backends[1].name : "the fastest other");
}

// So few queries share each key that the memory's speed decides.
bool decodes(const Problem& p) {
  constexpr std::int64_t kMostQueries = 16;
  return p.direction == Direction::kForward && p.s <= kMostQueries && p.s_k > kMostQueries;
}

}  // namespace

std::string describe(const DeviceFacts& device) {
  if (device.driver.empty()) {
    return fmt::format("{} ({}, {})", device.name, device.arch,
                       counted(static_cast<std::size_t>(device.processors), "thread"));
  }
  return fmt::format("{} ({}, {} SMs), driver {}, runtime {}", device.name, device.arch,
                     device.processors, device.driver, device.runtime);
}

std::string describe(const Method& method) {
  const std::string load =
      method.sustained_seconds > 0 ? fmt::format(" -sustained={}", method.sustained_seconds) : "";
  return fmt::format("median of -repeat={} after -warmup={}, -timer={} -cache={}{}",
                     method.repeat ? std::to_string(*method.repeat) : "auto", method.warmup,
                     method.timer, method.cold_cache ? "cold" : "warm", load);
}

Table::Table(const RunRecord& run, const std::vector<Problem>& problems, TableOptions options)
    : run_(run), variation_(problems), options_(std::move(options)), headings_(run.by_kernel) {
  if (std::ranges::any_of(problems, decodes)) options_.columns.emplace_back("gbps");
  if (fit_columns()) return;
  headings_ = true;
  if (fit_columns()) return;
  options_.kernel_width = 0;
  fit_columns();
}

bool Table::fit_columns() {
  for (std::size_t ranks = kMostRanks;; --ranks) {
    figures_ = figures_for(run_.device, ranks, options_.columns);
    choose_columns();
    if (row_width(columns_) <= kPageWidth) return true;
    if (ranks == kLeastRanks) return false;
  }
}

void Table::choose_columns() {
  columns_ = headings_ ? std::vector<Column>{} : variation_.columns();
  std::size_t backend_width = 0;
  for (const auto& backend : run_.backends) {
    backend_width = std::max(backend_width, backend.name.size());
  }
  columns_.push_back({"backend", Align::kLeft, backend_width});
  for (const Figure& figure : figures_) {
    columns_.push_back({figure.title, Align::kRight, figure.width});
  }
  if (run_.backends.size() > 1) columns_.push_back({"ratio", Align::kRight, kRatioWidth});
  columns_.push_back({"status", Align::kLeft, kStatusWidth});
  if (options_.show_kernel) columns_.push_back({"kernel", Align::kLeft, options_.kernel_width});
}

std::string Table::head() const {
  std::string text = wrap("device:   ", describe(run_.device));
  text += wrap("backend:  ", describe(run_.backends));
  text += wrap("timing:   ", describe(run_.method));
  if (!variation_.shared().empty()) text += wrap("problem:  ", variation_.shared());
  for (const std::string& note : run_.notes) text += wrap("note:     ", note);
  return run_.by_kernel ? text : text + '\n' + format_titles(columns_);
}

std::string Table::rows(std::vector<Result> results) const {
  if (results.empty()) return "";
  if (run_.by_kernel) {
    const auto time = [](const Result& r) { return r.timing ? r.timing->median : HUGE_VAL; };
    std::stable_sort(results.begin(), results.end(),
                     [&](const Result& a, const Result& b) { return time(a) < time(b); });
  }
  std::string text;
  if (headings_) text = '\n' + wrap("", variation_.heading(results.front().problem));
  if (run_.by_kernel) text += format_titles(columns_);
  for (const Result& result : results)
    text += row(result, results) + remarks(run_, result, options_.verbose);
  return text;
}

std::string Table::row(const Result& result, const std::vector<Result>& peers) const {
  Cells cells = headings_ ? Cells{} : variation_.cells(result.problem);
  cells.push_back(result.backend);
  for (const Figure& figure : figures_) cells.push_back(figure.cell(result));
  if (run_.backends.size() > 1) {
    const bool is_first = result.backend == run_.backends[0].name;
    cells.push_back(is_first ? format_figure(speed_ratio(result, peers)) : "");
  }
  cells.push_back(to_text(result.status));
  if (!options_.show_kernel) return format_row(columns_, cells);

  const std::size_t used = row_width({columns_.begin(), columns_.end() - 1});
  const bool fits = used + kColumnGap + result.kernel.size() <= kPageWidth;
  cells.push_back(fits ? result.kernel : "");
  return format_row(columns_, cells) + (fits ? "" : wrap(kIndent, result.kernel));
}

}  // namespace fmha
