#include "problem/key_lists.hpp"

#include <algorithm>

#include "device/hash.hpp"
#include "problem/magnitudes.hpp"

namespace fmha {
namespace {

// One number from each of `count` equal parts of [0, end), which makes them distinct with no
// search.
void draw_ranks(std::uint64_t seed, std::int64_t count, std::int64_t end, KeyList& ranks) {
  ranks.resize(count);
  for (std::int64_t n = 0, first = 0; n < count; ++n) {
    const std::int64_t next = (n + 1) * end / count;
    const auto bits = static_cast<std::int64_t>(hash_at(seed, n) >> 32);
    ranks[n] = static_cast<std::int32_t>(first + (bits * (next - first) >> 32));
    first = next;
  }
}

// Adds `offset`, which is below `end`, around a ring of that length. They stay ascending.
void turn_ranks(std::int64_t offset, std::int64_t end, KeyList& ranks) {
  std::rotate(ranks.begin(), std::ranges::lower_bound(ranks, end - offset), ranks.end());
  for (std::int32_t& rank : ranks) {
    rank = static_cast<std::int32_t>(rank + offset - (rank + offset < end ? 0 : end));
  }
}

void ranks_to_keys(const KeyRanges& seen, KeyList& ranks) {
  auto range = seen.begin();
  std::int64_t before = 0;
  for (std::int32_t& rank : ranks) {
    while (rank >= before + range->size()) before += range++->size();
    rank = static_cast<std::int32_t>(range->first + rank - before);
  }
}

// The two next to what the query sees, and the ends of the type. Half the list stays as it is.
KeyList draw_strays(const Problem& p, const KeyRanges& seen, std::uint64_t bits) {
  KeyList strays;
  if (!is_mixed(p.init)) return strays;
  const KeyRange span =
      seen.empty() ? KeyRange{0, 0} : KeyRange{seen.front().first, seen.back().end};
  for (const std::int64_t stray : {span.end, span.first - 1, -kMaxSize - 1, kMaxSize}) {
    if (bits % 2 == 1 && std::ssize(strays) < p.topk / 2) {
      strays.push_back(static_cast<std::int32_t>(stray));
    }
    bits /= 2;
  }
  return strays;
}

}  // namespace

std::uint64_t list_seed(const Problem& p, const Place& query) {
  constexpr std::uint64_t kStream = 0x746F706B;
  const std::int64_t group = query.head % p.h / (p.h / p.h_k);
  return hash_at(hash_at(hash_at(hash_at(p.seed, kStream), query.sequence), group), query.index);
}

void draw_list(const Problem& p, Place query, KeyList& list) {
  query.head -= query.head % (p.h / p.h_k);
  KeyRanges seen;
  find_visible_keys(p, query, seen);
  const std::uint64_t seed = list_seed(p, query);
  const std::int64_t visible = count_of(seen);
  const KeyList strays = draw_strays(p, seen, hash_at(seed, 0));
  draw_ranks(hash_at(seed, 1), std::min(p.topk - std::ssize(strays), visible), visible, list);
  if (!list.empty()) {
    // The mixed inputs have a heavy key, which a short list would seldom meet by chance.
    const std::int64_t first = is_mixed(p.init)
                                   ? count_of(intersected(seen, {{0, heavy_key(query)}}))
                                   : static_cast<std::int64_t>(hash_at(seed, 2) >> 1);
    turn_ranks((first % visible + visible - list.front()) % visible, visible, list);
    ranks_to_keys(seen, list);
  }
  for (const std::int32_t stray : strays) list.insert(std::ranges::lower_bound(list, stray), stray);
}

KeyRanges ranges_of(KeyList& list) {
  if (!std::ranges::is_sorted(list)) std::ranges::sort(list);
  KeyRanges ranges;
  ranges.reserve(list.size());
  for (const std::int64_t key : list) extend(ranges, {key, key + 1});
  return ranges;
}

}  // namespace fmha
