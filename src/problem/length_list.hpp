// The text of a list of lengths, such as "2k:0:63x1", in which NxL is N times the length L. A
// trailing colon is ignored, so "100:" is a list of one.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fmha {

// Whether the value of a flag such as -s is a list, and not one size.
bool is_length_list(std::string_view text);

// These throw BadValue, also on more than kMaxSequences lengths. Only the first expands the list.
std::vector<std::int64_t> parse_lengths(std::string_view text);
std::int64_t count_lengths(std::string_view text);
std::string respell_lengths(std::string_view text, char separator);  // as spell_lengths() would

// Three or more equal lengths in a row become NxL.
std::string spell_lengths(std::span<const std::int64_t> lengths, char separator = ':');

}  // namespace fmha
