// The text forms of single values. Parsers ignore letter case and throw BadValue.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "problem/problem.hpp"

namespace fmha {

// The rest of a sentence that starts with the flag and its value: "is not a size; use ...".
class BadValue : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

std::string lower_case(std::string_view text);

// The pieces between separators, without the spaces around them.
std::vector<std::string_view> split(std::string_view text, char separator);

// "a", "a or b", "a, b or c".
std::string alternatives(const std::vector<std::string>& words);

// A user's text made fit for a message: short, and with no control characters.
std::string excerpt(std::string_view text);

// A whole number from `least` to `most`, with an optional k for 1024.
std::int64_t parse_integer(std::string_view text, std::int64_t least, std::int64_t most);
std::uint64_t parse_seed(std::string_view text);
std::uint64_t parse_unsigned(std::string_view text);
double parse_real(std::string_view text);  // finite
bool parse_boolean(std::string_view text);

// The index of the entry that has `text` among its spellings, which are separated by '|'.
std::size_t parse_choice(std::string_view text, std::span<const std::string_view> choices);

Direction parse_direction(std::string_view text);
Precision parse_precision(std::string_view text);
Init parse_init(std::string_view text);
Style parse_style(std::string_view text);
Bias parse_bias(std::string_view text);
LengthsIn parse_lengths_in(std::string_view text);
Packing parse_packing(std::string_view text);
Mask parse_mask(std::string_view text);
std::optional<Layout> parse_axes(std::string_view text);  // empty for auto

// The masks of a comma list. A comma may lie within one: "t:128,0", "t:128,0,4", "causal,residual".
std::vector<std::string> split_masks(std::span<const std::string_view> pieces);

// A comma list in which each of `items` that spells a mask stays one by itself.
std::string join_masks(std::span<const std::string> items);

// Each gives the one spelling that results use.
std::string to_text(Direction direction);
std::string to_text(Precision precision);
std::string to_text(Scaling scaling);
std::string to_text(Init init);
std::string to_text(Style style);
std::string to_text(Bias bias);
std::string to_text(LengthsIn lengths);
std::string to_text(Packing packing);
std::string to_text(const Mask& mask);
std::string to_text(std::optional<Layout> axes);

}  // namespace fmha
