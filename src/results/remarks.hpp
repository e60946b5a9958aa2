#pragma once

#include <string>
#include <string_view>

#include "results/record.hpp"

namespace fmha {

inline constexpr std::string_view kIndent = "    ";

// The lines under a result's row: its message, what -verbose adds, and how to rerun a failure.
std::string remarks(const RunRecord& run, const Result& result, bool verbose);

}  // namespace fmha
