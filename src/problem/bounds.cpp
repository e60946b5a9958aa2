#include "problem/bounds.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "problem/cache.hpp"

namespace fmha {
namespace {

struct FlaggedBound {
  const char *flag, *counts;
  std::int64_t given, tight;

  std::int64_t value() const { return std::max<std::int64_t>({given, tight, 1}); }
};

std::array<FlaggedBound, 3> flagged_bounds(const Problem& p) {
  const auto longest = [](const std::vector<std::int64_t>& lengths, std::int64_t nominal) {
    return lengths.empty() ? nominal : std::ranges::max(lengths);
  };
  const std::int64_t total =
      p.seqlens_k.empty() ? p.b * p.s_k : std::reduce(p.seqlens_k.begin(), p.seqlens_k.end());
  return {{{"max_s", "queries of the longest sequence", p.max_s, longest(p.seqlens_q, p.s)},
           {"max_s_k", "keys of the longest sequence", p.max_s_k, longest(p.seqlens_k, p.s_k)},
           {"max_total_k", "keys of all sequences", p.max_total_k, total}}};
}

std::optional<std::string> first_given_bound(const Problem& p) {
  for (const FlaggedBound& bound : flagged_bounds(p)) {
    if (bound.given > 0) return fmt::format("-{}={}", bound.flag, bound.given);
  }
  return std::nullopt;
}

}  // namespace

LengthBounds length_bounds(const Problem& problem) {
  const auto [queries, keys, total_keys] = flagged_bounds(problem);
  return {queries.value(), keys.value(), total_keys.value()};
}

std::optional<std::string> flag_forcing_device_lengths(const Problem& problem) {
  if (problem.lengths == LengthsIn::kDevice) return "-lengths=device";
  return first_given_bound(problem);
}

bool offers_device_lengths(const Problem& problem) {
  const Problem& p = problem;
  if (p.lengths != LengthsIn::kAuto) return p.lengths == LengthsIn::kDevice;
  return has_sequences(p) || has_pages_or_slots(p) || p.s_knew != 0 ||
         std::max({p.max_s, p.max_s_k, p.max_total_k}) > 0;
}

std::optional<std::string> why_bounds_clash(const Problem& problem) {
  const Problem& p = problem;
  const std::optional<std::string> forcing = flag_forcing_device_lengths(p);
  if (!forcing) return std::nullopt;
  if (p.lengths == LengthsIn::kHost) {
    return fmt::format(
        "{} bounds lengths in device memory, and -lengths=host has none; leave one of them out",
        *forcing);
  }
  if (p.b > kMaxSequences) {
    return fmt::format("-b={} is too many sequences with {}; use at most {}", p.b, *forcing,
                       kMaxSequences);
  }
  for (const auto& [flag, counts, given, tight] : flagged_bounds(p)) {
    if (given == 0 || given >= tight) continue;
    return fmt::format("-{}={} is less than the {} {}; use at least that, or 0 for a tight bound",
                       flag, given, tight, counts);
  }
  const std::int64_t columns = extents_of(p).longest_keys;
  if (!is_elementwise(p.bias) || p.max_s_k <= columns) return std::nullopt;
  return fmt::format("-max_s_k={} is more than the {} columns of the bias; use at most that",
                     p.max_s_k, columns);
}

}  // namespace fmha
