// Which keys a query sees, under the mask's limits, its pattern and the chunks.
#pragma once

#include <cstdint>
#include <vector>

#include "problem/place.hpp"

namespace fmha {

struct KeyRange {
  std::int64_t first, end;

  std::int64_t size() const { return end > first ? end - first : 0; }
  bool operator==(const KeyRange&) const = default;
};

using KeyRanges = std::vector<KeyRange>;  // ascending, apart, and none of them empty

// Adds a range that starts no earlier than the last one.
void extend(KeyRanges& ranges, KeyRange range);

std::int64_t count_of(const KeyRanges& ranges);
// `other` need only be in the order of its starts.
KeyRanges united(const KeyRanges& one, const KeyRanges& other);
KeyRanges intersected(const KeyRanges& one, const KeyRanges& other);

// Overwrites `seen`. A loaded mask hides nothing here.
void find_visible_keys(const Problem& problem, const Place& query, KeyRanges& seen);

// How many queries from this one on are sure to see the same keys: at least 1.
std::int64_t queries_alike(const Problem& problem, const Place& query);

inline bool mask_differs_by_head(const Problem& p) {
  return p.mask.pattern == Pattern::kBlocks || p.mask.by_head;
}

// The rows, and the columns, of the tensor that describes a tree or blocks.
std::int64_t pattern_extent(const Problem& problem);

}  // namespace fmha
