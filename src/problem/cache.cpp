#include "problem/cache.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "problem/bounds.hpp"
#include "problem/lengths.hpp"

namespace fmha {
namespace {

using Fault = std::optional<std::string>;

std::int64_t pages_for(const Problem& p, std::int64_t keys) {
  return (keys + p.page_block_size - 1) / p.page_block_size;
}

// The flags of these that the problem uses, with their values.
std::string forward_flags(const Problem& p) {
  const std::pair<const char*, std::int64_t> flags[] = {
      {"num_splits", p.num_splits > 1 ? p.num_splits : 0},
      {"page_block_size", p.page_block_size},
      {"cache_batch_idx", p.cache_batch_idx ? 1 : 0},
      {"s_knew", p.s_knew},
      {"rotary_dim", p.rotary_dim}};
  std::string text;
  for (const auto& [name, value] : flags) {
    if (value != 0) text += fmt::format("{}-{}={}", text.empty() ? "" : " ", name, value);
  }
  return text;
}

std::string size_or_bound(const char* flag, std::int64_t size, std::int64_t bound) {
  return fmt::format("-{}{}={}", bound > size ? "max_" : "", flag, std::max(size, bound));
}

const char* flag_of_key_lengths(const Problem& p) {
  if (!p.group_mode) return "kv_eff_lens";
  return keys_follow_queries(p) ? "s" : "s_k";
}

Fault append_fault(const Problem& p) {
  if (p.s_knew > p.s_k) {
    return fmt::format(
        "-s_knew={} is more than -s_k={}, which includes the appended keys; use at most {}, or a "
        "larger -s_k",
        p.s_knew, p.s_k, p.s_k);
  }
  const auto shortest = std::ranges::min_element(p.seqlens_k);
  if (shortest == p.seqlens_k.end() || *shortest >= p.s_knew) return std::nullopt;
  return fmt::format(
      "-s_knew={} is more than the {} keys that -{} gives sequence {}, which include the appended "
      "ones; use at most {}, or longer sequences",
      p.s_knew, *shortest, flag_of_key_lengths(p), shortest - p.seqlens_k.begin(), *shortest);
}

Fault rotary_fault(const Problem& p) {
  const std::int64_t most = p.d / 2 * 2;
  if (p.rotary_dim > p.d) {
    return fmt::format("-rotary_dim={} is more than -d={}; use an even number up to {}",
                       p.rotary_dim, p.d, most);
  }
  if (p.rotary_dim % 2 != 0) {
    return fmt::format(
        "-rotary_dim={} is odd, and RoPE turns pairs of the -d={} columns; use an even number up "
        "to {}",
        p.rotary_dim, p.d, most);
  }
  if (p.rotary_dim == 0) return std::nullopt;
  const std::int64_t rows = rotary_rows(p);
  if (rows <= kMaxSize && rows * p.rotary_dim < std::int64_t{1} << 56) return std::nullopt;
  return fmt::format(
      "-rotary_dim={} with {} and {} overflows its table of {} positions; use smaller sizes",
      p.rotary_dim, size_or_bound("s", p.s, p.max_s), size_or_bound("s_k", p.s_k, p.max_s_k), rows);
}

Fault extent_fault(const Problem& p) {
  if (!has_pages_or_slots(p)) return std::nullopt;
  const CacheExtents cache = cache_extents(p);
  if (cache.entries > kMaxSize || cache.slots * cache.table_stride > kMaxSize) {
    return fmt::format(
        "-page_block_size={} with -b={} and {} needs a table of more than {} pages; use "
        "larger pages, or smaller sizes",
        p.page_block_size, p.b, size_or_bound("s_k", p.s_k, p.max_s_k), kMaxSize);
  }
  const double elements = static_cast<double>(cache.entries * p.h_k) *
                          static_cast<double>(cache.entry_rows * std::max(p.d, p.d_v));
  if (elements < 0x1p56) return std::nullopt;
  return fmt::format("{} overflows: the cache has {:.3g} elements; use smaller sizes",
                     forward_flags(p), elements);
}

}  // namespace

std::vector<Sequence> every_sequence(const Problem& problem) {
  std::vector<Sequence> sequences = sequences_of(problem);
  for (std::int64_t n = std::ssize(sequences); n < problem.b; ++n) {
    sequences.push_back({n, 0, problem.s, 0, problem.s_k});
  }
  return sequences;
}

CacheExtents cache_extents(const Problem& problem) {
  constexpr std::int64_t kUsedPerSpare = 32;
  const Problem& p = problem;
  const auto with_spares = [](std::int64_t used) { return used + 1 + used / kUsedPerSpare; };
  const std::int64_t slots = p.cache_batch_idx ? with_spares(p.b) : p.b;
  const std::int64_t rows = std::max(
      p.s_kpad.empty() ? extents_of(p).longest_keys : std::ranges::max(p.s_kpad), p.max_s_k);
  if (p.page_block_size == 0) return {slots, rows, slots, rows, 0};

  std::int64_t pages = p.seqlens_k.empty() ? p.b * pages_for(p, p.s_k) : 0;
  for (const std::int64_t keys : p.seqlens_k) pages += pages_for(p, keys);
  return {slots, rows, with_spares(pages), p.page_block_size, pages_for(p, rows) + 1};
}

Problem with_keys_in_order(Problem problem) {
  problem.page_block_size = 0;
  problem.cache_batch_idx = false;
  problem.s_kpad.clear();
  return problem;
}

std::int64_t rotary_span(const Problem& problem, std::int64_t queries) {
  const bool masked = problem.mask.has_limit();
  return std::max(problem.s_knew, masked ? queries : std::min<std::int64_t>(queries, 1));
}

std::int64_t rotary_rows(const Problem& problem) {
  const LengthBounds bounds = length_bounds(problem);
  return bounds.keys - problem.s_knew + rotary_span(problem, bounds.queries);
}

std::optional<std::string> why_cache_clashes(const Problem& problem) {
  const Problem& p = problem;
  if (p.direction == Direction::kBackward && !has_backward(p)) {
    return fmt::format("bwd clashes with {}, which only forward has; use fwd, or leave that out",
                       forward_flags(p));
  }
  if (!uses_cache(p)) return std::nullopt;
  if (p.b > kMaxSequences) {
    return fmt::format("-b={} is too many sequences with {}; use at most {}", p.b, forward_flags(p),
                       kMaxSequences);
  }
  Fault fault = append_fault(p);
  if (!fault) fault = rotary_fault(p);
  return fault ? fault : extent_fault(p);
}

}  // namespace fmha
