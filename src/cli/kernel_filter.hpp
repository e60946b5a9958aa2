#pragma once

#include <string>
#include <string_view>

namespace fmha::cli {

// Returns `pattern`, or throws BadValue.
std::string parse_kernel_filter(std::string_view pattern);

bool filter_matches(const std::string& pattern, const std::string& kernel);

}  // namespace fmha::cli
