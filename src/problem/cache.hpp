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

// Whether it has none of the flags that only forward takes.
bool has_backward(const Problem& problem);

// How many keys a sequence appends, and all of them together.
inline std::int64_t new_keys_of(const Problem& p, std::int64_t sequence) {
  return sequence < std::ssize(p.seqlens_knew) ? p.seqlens_knew[sequence] : p.s_knew;
}

std::int64_t total_new_keys(const Problem& problem);

// Whether the new keys of all sequences follow each other in one batch entry. Only lengths in
// device memory can say so, and other backends need each sequence's in an entry of its own.
bool packs_new_keys(const Problem& problem);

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
std::int64_t rotary_span(const Problem& problem, std::int64_t queries, std::int64_t new_keys);

// The positions that RoPE's tables have: enough for any lengths within the bounds.
std::int64_t rotary_rows(const Problem& problem);

// Why the flags that only forward has do not fit the rest of a problem whose lengths are valid.
std::optional<std::string> why_cache_clashes(const Problem& problem);

}  // namespace fmha
