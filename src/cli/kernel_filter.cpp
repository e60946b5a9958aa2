#include "cli/kernel_filter.hpp"

#include <fmt/core.h>

#include <regex>

#include "problem/text.hpp"

namespace fmha::cli {

std::string parse_kernel_filter(std::string_view pattern) {
  constexpr std::size_t kLongest = 1000;  // std::regex recurses over the pattern
  if (pattern.size() > kLongest) {
    throw BadValue(fmt::format("is too long; use at most {} characters", kLongest));
  }
  std::string text(pattern);
  try {
    const std::regex compiled(text);
  } catch (const std::regex_error& error) {
    throw BadValue(
        fmt::format("is not a regular expression ({}); use one such as 'fwd.*d128'", error.what()));
  }
  return text;
}

bool filter_matches(const std::string& pattern, const std::string& kernel) {
  return std::regex_search(kernel, std::regex(pattern));
}

}  // namespace fmha::cli
