#include "problem/cache.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "problem/bounds.hpp"
#include "problem/latent.hpp"
#include "problem/length_list.hpp"
#include "problem/lengths.hpp"
#include "problem/prefix.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

using Fault = std::optional<std::string>;

std::int64_t pages_for(const Problem& p, std::int64_t keys) {
  return (keys + p.page_block_size - 1) / p.page_block_size;
}

// Those that the problem uses of the flags that only forward has, with their values.
std::string forward_flags(const Problem& p) {
  std::string text;
  const auto add = [&](bool used, const char* name, const auto& value) {
    if (used) text += fmt::format("{}-{}={}", text.empty() ? "" : " ", name, value);
  };
  add(p.prec == Precision::kFp8Fp32, "prec", "fp8fp32");
  if (p.kv_prec) add(true, "kv_prec", to_text(*p.kv_prec));
  add(p.fp8_latent, "kv_prec", kLatentPrecision);
  add(p.batch_invariant, "batch_invariant", 1);
  add(p.num_splits > 1, "num_splits", p.num_splits);
  add(p.page_block_size != 0, "page_block_size", p.page_block_size);
  add(p.shared_prefix != 0, "shared_prefix", p.shared_prefix);
  add(p.cache_batch_idx, "cache_batch_idx", 1);
  add(p.s_knew != 0, "s_knew",
      p.seqlens_knew.empty() ? std::to_string(p.s_knew) : excerpt(spell_lengths(p.seqlens_knew)));
  add(p.rotary_dim != 0, "rotary_dim", p.rotary_dim);
  add(p.scaling != Scaling::kTensor, "qscale", to_text(p.scaling));
  return text;
}

std::string size_or_bound(const char* flag, std::int64_t size, std::int64_t bound) {
  return fmt::format("-{}{}={}", bound > size ? "max_" : "", flag, std::max(size, bound));
}

const char* flag_of_key_lengths(const Problem& p) {
  if (!p.group_mode) return "kv_eff_lens";
  return keys_follow_queries(p) ? "s" : "s_k";
}

Fault uneven_append_fault(const Problem& p) {
  for (std::int64_t n = 0; const Sequence& one : every_sequence(p)) {
    if (const std::int64_t count = new_keys_of(p, n); count > one.keys) {
      return fmt::format(
          "-s_knew gives sequence {} {} new keys, and -{} only {} with those; use at most that, or "
          "a longer sequence",
          n, count, p.seqlens_k.empty() ? "s_k" : flag_of_key_lengths(p), one.keys);
    }
    ++n;
  }
  if (total_new_keys(p) <= kMaxSize) return std::nullopt;
  return fmt::format("-s_knew appends {} keys together; use at most {}", total_new_keys(p),
                     kMaxSize);
}

Fault append_fault(const Problem& p) {
  if (!p.seqlens_knew.empty()) return uneven_append_fault(p);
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

bool has_backward(const Problem& problem) { return forward_flags(problem).empty(); }

std::int64_t total_new_keys(const Problem& problem) {
  const std::vector<std::int64_t>& counts = problem.seqlens_knew;
  return counts.empty() ? problem.b * problem.s_knew : std::reduce(counts.begin(), counts.end());
}

bool packs_new_keys(const Problem& problem) {
  return !problem.seqlens_knew.empty() && problem.group_mode &&
         flag_forcing_device_lengths(problem).has_value();
}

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
  const Prefix prefix(p);
  for (std::int64_t n = 0; p.shared_prefix > 0 && n < p.b; ++n) {
    pages -= pages_for(p, prefix.borrowed_keys(n));
  }
  return {slots, rows, with_spares(pages), p.page_block_size, pages_for(p, rows) + 1};
}

Problem with_keys_in_order(Problem problem) {
  problem.page_block_size = problem.shared_prefix = 0;
  problem.cache_batch_idx = false;
  problem.s_kpad.clear();
  return problem;
}

std::int64_t rotary_span(const Problem& problem, std::int64_t queries, std::int64_t new_keys) {
  return std::max(new_keys, is_masked(problem) ? queries : std::min<std::int64_t>(queries, 1));
}

std::int64_t rotary_rows(const Problem& problem) {
  const LengthBounds bounds = length_bounds(problem);
  const std::int64_t fewest =
      problem.seqlens_knew.empty() ? problem.s_knew : std::ranges::min(problem.seqlens_knew);
  return bounds.keys - fewest + rotary_span(problem, bounds.queries, fewest);
}

std::optional<std::string> why_cache_clashes(const Problem& problem) {
  const Problem& p = problem;
  if (p.direction == Direction::kBackward && !has_backward(p)) {
    return fmt::format("bwd clashes with {}, which only forward has; use fwd, or leave that out",
                       forward_flags(p));
  }
  if (p.shared_prefix > 0 && p.page_block_size == 0) {
    return fmt::format(
        "-shared_prefix={} lies in pages that the sequences share, and there are no pages; add "
        "-page_block_size, such as 16",
        p.shared_prefix);
  }
  if (p.batch_invariant && p.p_drop > 0) {
    return fmt::format(
        "-batch_invariant=1 clashes with -p_drop={}, whose mask follows a sequence's place in the "
        "batch; leave one of them out",
        p.p_drop);
  }
  if (!uses_cache(p) && !p.batch_invariant && p.scaling == Scaling::kTensor) return std::nullopt;
  if (p.b > kMaxSequences) {
    return fmt::format("-b={} is too many sequences with {}; use at most {}", p.b, forward_flags(p),
                       kMaxSequences);
  }
  Fault fault = append_fault(p);
  if (!fault) fault = rotary_fault(p);
  return fault ? fault : extent_fault(p);
}

}  // namespace fmha
