#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "results/saved.hpp"

namespace fmha {

inline constexpr std::string_view kIndent = "    ";

// The lines under a result's row: its message, a costly plan, what -verbose adds, and how to rerun
// a failure.
std::string remarks(const RunRecord& run, const Result& result, bool verbose);

// Adds notes on the cases whose top-left mask leaves most keys unseen, as in decoding.
void note_unseen_keys(std::span<const Problem> problems, std::vector<std::string>& notes);
void note_unseen_keys(std::span<const SavedRun> runs, std::vector<std::string>& notes);

}  // namespace fmha
