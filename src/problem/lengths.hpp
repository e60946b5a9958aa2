// From the lengths that flags give to those of every sequence.
#pragma once

#include <optional>
#include <string>

#include "problem/problem.hpp"

namespace fmha {

// Fills the problem's lists from `given`, drawing from its seed what is not listed, and an s_knew
// of -1. Unless `b_is_given`, b follows the lists. Lists that clash are left for why_invalid() to
// report.
void resolve_lengths(Problem& problem, bool b_is_given);

// Why the given lists do not describe one batch.
std::optional<std::string> why_lists_clash(const Problem& problem);

// Whether -s_k says the same as -s, so that each sequence has as many keys as queries.
bool keys_follow_queries(const Problem& problem);

}  // namespace fmha
