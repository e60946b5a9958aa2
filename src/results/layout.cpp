#include "results/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "problem/flags.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

std::size_t width_of(const Column& column) { return std::max(column.width, column.title.size()); }

// A list that is wider than `room` comes in pieces, each cut after a colon or a comma.
std::vector<std::string_view> words_of(std::string_view text, std::size_t room) {
  std::vector<std::string_view> words;
  for (std::string_view word : split(text, ' ')) {
    while (word.size() > room) {
      const std::size_t mark = word.substr(0, room).find_last_of(":,");
      if (mark == std::string_view::npos) break;
      words.push_back(word.substr(0, mark + 1));
      word.remove_prefix(mark + 1);
    }
    words.push_back(word);
  }
  return words;
}

std::string fill_lines(std::string_view lead, const std::vector<std::string_view>& words,
                       std::string_view continuation) {
  std::string text(lead);
  std::size_t used = lead.size();
  for (const std::string_view word : words) {
    if (word.empty()) continue;
    if (used > lead.size()) {
      const bool fits = used + 1 + word.size() + continuation.size() <= kPageWidth;
      text += fits ? " " : fmt::format("{}\n{:{}}", continuation, "", lead.size());
      used = fits ? used + 1 : lead.size();
    }
    text += word;
    used += word.size();
  }
  text.erase(text.find_last_not_of(' ') + 1);
  return text + '\n';
}

}  // namespace

std::size_t row_width(const std::vector<Column>& columns) {
  std::size_t width = 0;
  for (const Column& column : columns) width += (width > 0 ? kColumnGap : 0) + width_of(column);
  return width;
}

std::string format_titles(const std::vector<Column>& columns) {
  Cells titles;
  for (const Column& column : columns) titles.push_back(column.title);
  return format_row(columns, titles);
}

std::string format_row(const std::vector<Column>& columns, const Cells& cells) {
  std::string line;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const std::size_t width = width_of(columns[i]);
    if (i > 0) line.append(kColumnGap, ' ');
    if (columns[i].align == Align::kRight) {
      line += fmt::format("{:>{}}", cells[i], width);
    } else if (i + 1 < columns.size()) {
      line += fmt::format("{:<{}}", cells[i], width);
    } else {
      return wrap(line, cells[i]);
    }
  }
  return wrap(line, "");
}

std::string format_table(std::vector<Column> columns, const std::vector<Cells>& rows) {
  for (const Cells& row : rows) {
    for (std::size_t i = 0; i < columns.size(); ++i) {
      columns[i].width = std::max(columns[i].width, row[i].size());
    }
  }
  std::string text = format_titles(columns);
  for (const Cells& row : rows) text += format_row(columns, row);
  return text;
}

std::string wrap(std::string_view lead, std::string_view text) {
  std::string lines;
  const std::string indent(lead.size(), ' ');
  const std::size_t room = kPageWidth - std::min(lead.size(), kPageWidth);
  for (const std::string_view paragraph : split(text, '\n')) {
    lines += fill_lines(lines.empty() ? lead : indent, words_of(paragraph, room), "");
  }
  return lines;
}

std::string wrap_command(std::string_view lead, const std::vector<std::string>& words) {
  std::vector<std::string> quoted(words.size());
  std::transform(words.begin(), words.end(), quoted.begin(), shell_quote);
  return fill_lines(lead, {quoted.begin(), quoted.end()}, " \\");
}

std::string format_figure(double value) {
  if (std::isnan(value)) return "-";
  if (value == 0) return "0";
  const double size = std::abs(value);
  if (size < 1e-3 || size >= 1e7) return fmt::format("{:.1e}", value);
  const int decimals = std::clamp(3 - static_cast<int>(std::floor(std::log10(size))), 0, 5);
  return fmt::format("{:.{}f}", value, decimals);
}

std::string format_bytes(double bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < std::size(kUnits); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit > 0 ? 1 : 0, kUnits[unit]);
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace fmha
