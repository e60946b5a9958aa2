// The lists of keys that -topk draws.
#pragma once

#include <cstdint>
#include <vector>

#include "problem/visibility.hpp"

namespace fmha {

using KeyList = std::vector<std::int32_t>;

// What seeds the draws of a query's list. In all of these, any head stands for its group.
std::uint64_t list_seed(const Problem& problem, const Place& query);

// Overwrites `list` with at most -topk ascending keys that the group's first head sees. The mixed
// inputs give some places to keys that the mask hides or that do not exist.
void draw_list(const Problem& problem, Place query, KeyList& list);

// The entries as ranges. Sorts `list`.
KeyRanges ranges_of(KeyList& list);

}  // namespace fmha
