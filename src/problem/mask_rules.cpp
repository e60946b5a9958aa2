#include "problem/mask_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "problem/cache.hpp"
#include "problem/prefix.hpp"
#include "problem/text.hpp"
#include "problem/visibility.hpp"

namespace fmha {
namespace {

using Fault = std::optional<std::string>;

std::string hiding_flags(const Problem& p) {
  std::string chunk = p.chunk > 0 ? fmt::format("-chunk={}", p.chunk) : "";
  if (p.mask.pattern == Pattern::kNone) return chunk;
  return (has_own_pattern(p.mask) ? "-mask=" + to_text(p.mask) : "the attn_mask of -load") +
         (chunk.empty() ? "" : " with " + chunk);
}

Fault lengths_fault(const Problem& p, const Sequence& one, const std::string& whose) {
  const std::string flag = "-mask=" + to_text(p.mask);
  if (p.mask.pattern == Pattern::kTree && one.queries > one.keys) {
    return fmt::format(
        "{} makes the queries the last of the keys, and {} has {} queries and only {} keys; use an "
        "-s_k of at least -s",
        flag, whose, one.queries, one.keys);
  }
  if (p.mask.pattern != Pattern::kNear || one.keys % p.mask.size == 0) return std::nullopt;
  return fmt::format(
      "{} lays the keys on a grid {} wide, which does not divide the {} keys of {}; use a width "
      "that does, or a length such as {}",
      flag, p.mask.size, one.keys, whose, (one.keys / p.mask.size + 1) * p.mask.size);
}

Fault pattern_fault(const Problem& p) {
  const Mask& mask = p.mask;
  if (mask.pattern == Pattern::kNear && mask.inner % 2 == 0) {
    return fmt::format("-mask={} has an even K, and such a square has no centre; use {} or {}",
                       to_text(mask), mask.inner - 1, mask.inner + 1);
  }
  if (!has_sequences(p)) return lengths_fault(p, {0, 0, p.s, 0, p.s_k}, "a sequence");
  for (std::int64_t n = 0; const Sequence& one : sequences_of(p)) {
    if (Fault fault = lengths_fault(p, one, fmt::format("sequence {}", n++))) return fault;
  }
  return std::nullopt;
}

Fault mask_size_fault(const Problem& p) {
  const Mask& mask = p.mask;
  const double queries = queries_to_count(p, false);
  constexpr double kUsualSide = 32;  // a larger square has more rows to count
  const double side = mask.pattern == Pattern::kNear && mask.inner < mask.size
                          ? static_cast<double>(mask.inner)
                          : 0;
  const double most = kMostCountedQueries / std::max(side / kUsualSide, 1.0);
  if (queries > most) {
    return fmt::format("{} takes at most {:.0f} queries, and there are {:.0f}; use a smaller -s",
                       hiding_flags(p), most, queries);
  }
  if (mask.pattern != Pattern::kTree && mask.pattern != Pattern::kBlocks) return std::nullopt;
  const bool blocks = mask.pattern == Pattern::kBlocks;
  const auto extent = static_cast<double>(pattern_extent(p));
  const double bytes = extent * extent * static_cast<double>(blocks ? p.h : 1);
  if (bytes <= kMostMaskBytes) return std::nullopt;
  return fmt::format("-mask={} needs a tensor of {:.0f} bytes, and the limit is {:.0f}; use {}",
                     to_text(mask), bytes, kMostMaskBytes,
                     blocks ? "larger blocks, fewer heads or a smaller -s_k" : "a smaller -s");
}

// Those that all of a sequence's queries see, up to `most`.
std::int64_t leading_visible_keys(const Problem& p, const Sequence& one, std::int64_t most) {
  KeyRanges seen;
  const auto look = [&](const Place& query) {
    find_visible_keys(p, query, seen);
    most = std::min(most, seen.empty() || seen[0].first > 0 ? 0 : seen[0].end);
  };
  look({0, 0, one.queries, one.keys});
  look({0, one.queries - 1, one.queries, one.keys});
  for (std::int64_t head = 0; leaves_band(p) && head < (mask_differs_by_head(p) ? p.h : 1);
       ++head) {
    for (Place query = {head, 0, one.queries, one.keys}; most > 0 && query.index < one.queries;
         query.index += queries_alike(p, query)) {
      look(query);
    }
  }
  return most;
}

}  // namespace

double queries_to_count(const Problem& p, bool by_sequence) {
  if (!p.seqlens_q.empty()) return std::reduce(p.seqlens_q.begin(), p.seqlens_q.end(), 0.0);
  const bool apart = by_sequence || has_sequences(p) || !p.seqlens_knew.empty();
  return static_cast<double>(p.s) * static_cast<double>(apart ? p.b : 1);
}

std::int64_t shared_visible_keys(const Problem& p) {
  const Prefix prefix(p);
  std::int64_t keys = p.mask.pattern == Pattern::kLoaded || p.topk > 0 ? 0 : prefix.shared_keys(0);
  if (keys == 0) return 0;
  for (std::int64_t n = 0; const Sequence& one : every_sequence(p)) {
    if (one.queries > 0) keys = std::min(keys, prefix.shared_keys(n));
    if (one.queries > 0 && (n == 0 || has_sequences(p))) keys = leading_visible_keys(p, one, keys);
    ++n;
  }
  return keys;
}

std::optional<std::string> why_mask_clashes(const Problem& problem) {
  if (!leaves_band(problem)) return std::nullopt;
  const Fault fault = pattern_fault(problem);
  return fault ? fault : mask_size_fault(problem);
}

}  // namespace fmha
