// Plain text that fits a terminal.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace fmha {

inline constexpr std::size_t kPageWidth = 100;
inline constexpr std::size_t kColumnGap = 2;

enum class Align { kLeft, kRight };

struct Column {
  std::string title;
  Align align = Align::kRight;
  std::size_t width = 0;  // of its widest cell
};

using Cells = std::vector<std::string>;

std::size_t row_width(const std::vector<Column>& columns);

// Lines end with a newline. A last cell that would pass the page's edge is wrapped.
std::string format_titles(const std::vector<Column>& columns);
std::string format_row(const std::vector<Column>& columns, const Cells& cells);

// Titles and rows, with each column as wide as it needs to be.
std::string format_table(std::vector<Column> columns, const std::vector<Cells>& rows);

// `lead`, then `text` broken at spaces and newlines, each further line indented as far as `lead`.
std::string wrap(std::string_view lead, std::string_view text);

// The same for a command, which can still be pasted into a shell.
std::string wrap_command(std::string_view lead, const std::vector<std::string>& words);

// Four significant digits and no exponent from 0.001 to 10^7; "-" for NaN.
std::string format_figure(double value);

// "512 B", "1.5 GiB".
std::string format_bytes(double bytes);

// "1 case", "2 cases".
std::string counted(std::size_t count, std::string_view noun);

}  // namespace fmha
