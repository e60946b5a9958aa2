// The sizes of a KV cache and of its tables, and the rules that its flags must keep.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "problem/problem.hpp"

namespace fmha {

inline constexpr std::int64_t kMaxSplits = 1024;

inline bool has_pages_or_slots(const Problem& p) {
  return p.page_block_size > 0 || p.cache_batch_idx;
}

inline bool has_backward(const Problem& p) { return !uses_cache(p) && p.num_splits <= 1; }

// As sequences_of(), but also where each batch entry is one.
std::vector<Sequence> every_sequence(const Problem& problem);

// Of a problem with pages or slots. There are spare slots, pages and table entries, so that a wrong
// index finds NaN.
struct CacheExtents {
  std::int64_t slots, slot_rows;
  std::int64_t entries, entry_rows;  // of K and V: the pages, or else the slots
  std::int64_t table_stride;         // 0 without pages
};

CacheExtents cache_extents(const Problem& problem);

// The same problem with keys that lie in order, and without their pads.
Problem with_keys_in_order(Problem problem);

// How many positions from that of a sequence's first new key on RoPE uses.
std::int64_t rotary_span(const Problem& problem, std::int64_t queries);

// The positions that RoPE's tables have: enough for any lengths within the bounds.
std::int64_t rotary_rows(const Problem& problem);

// Why the splits or the cache do not fit the rest of a problem whose lengths are valid.
std::optional<std::string> why_cache_clashes(const Problem& problem);

}  // namespace fmha
