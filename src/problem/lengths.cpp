#include "problem/lengths.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <span>

namespace fmha {
namespace {

using Lengths = std::vector<std::int64_t>;

struct Count {
  const char* flag;
  std::int64_t lengths;
};

// Of the flags that list a batch. One pad stands for every sequence, and so lists none.
std::vector<Count> listed_counts(const GivenLengths& given) {
  const auto pads = [](const Lengths& list) { return list.size() > 1 ? std::ssize(list) : 0; };
  std::vector<Count> counts = {{"s", std::ssize(given.s)},
                               {"s_k", std::ssize(given.s_k)},
                               {"s_qpad", pads(given.s_qpad)},
                               {"s_kpad", pads(given.s_kpad)},
                               {"q_eff_lens", std::ssize(given.q_eff_lens)},
                               {"kv_eff_lens", std::ssize(given.kv_eff_lens)},
                               {"s_knew", std::ssize(given.s_knew)}};
  std::erase_if(counts, [](const Count& count) { return count.lengths == 0; });
  return counts;
}

bool has_lists(const Problem& p) { return p.group_mode || p.given != GivenLengths{}; }

// The standard fixes this engine's output but not that of its distributions, and an id must mean
// the same lengths everywhere.
class Dice {
 public:
  enum Stream : std::uint32_t { kQueries, kKeys, kNewKeys };

  Dice(std::uint64_t seed, Stream stream) {
    std::seed_seq words{seed & 0xFFFFFFFF, seed >> 32, std::uint64_t{stream}};
    engine_.seed(words);
  }

  std::int64_t below(std::int64_t end) {
    return static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(end));
  }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(unit()));
    return radius * std::cos(2 * std::numbers::pi * unit());
  }

 private:
  double unit() { return static_cast<double>((engine_() >> 11) + 1) * 0x1p-53; }

  std::mt19937_64 engine_;
};

// Each sequence hands up to half of its rows to another, so the total stays.
void trade_rows(std::span<std::int64_t> lengths, std::int64_t least,
                std::span<const std::int64_t> limits, Dice& dice) {
  const std::int64_t count = std::ssize(lengths);
  for (std::int64_t from = 0; from < count && count > 1; ++from) {
    const std::int64_t to = (from + 1 + dice.below(count - 1)) % count;
    const std::int64_t spare = std::min(lengths[from] / 2, lengths[from] - least);
    const std::int64_t rows = dice.below(std::min(spare, limits[to] - lengths[to]) + 1);
    lengths[from] -= rows;
    lengths[to] += rows;
  }
}

// A deviation of half the mean, as CUTLASS's example 77 has.
void scatter(std::span<std::int64_t> lengths, std::int64_t least,
             std::span<const std::int64_t> limits, Dice& dice) {
  for (std::size_t n = 0; n < lengths.size(); ++n) {
    const auto mean = static_cast<double>(lengths[n]);
    std::int64_t length = 0;
    while (mean > 0 && length < 1) length = std::llround(mean * (1 + dice.normal() / 2));
    lengths[n] = std::clamp(length, least, limits[n]);
  }
}

// `listed`, and then lengths about its last or about `mean`, from `least` to `limits`. Where the
// mean itself is past a limit nothing is drawn, so that the fault does not depend on the seed.
Lengths complete(const Problem& p, Lengths listed, std::int64_t mean, std::int64_t least,
                 const Lengths& limits, Dice::Stream stream) {
  const std::size_t first = listed.size();
  if (first > 0) mean = listed.back();
  listed.resize(limits.size(), mean);
  const auto open_limits = std::span(limits).subspan(first);
  if (open_limits.empty() || std::ranges::min(open_limits) < mean || mean < least) return listed;
  Dice dice(p.seed, stream);
  (p.given.varlen ? scatter : trade_rows)(std::span(listed).subspan(first), least, open_limits,
                                          dice);
  return listed;
}

Lengths repeat_last(Lengths listed, std::int64_t b) {
  if (!listed.empty()) listed.resize(b, std::int64_t{listed.back()});
  return listed;
}

// From 1 to s, and no more than any sequence has keys; 0 where that leaves nothing.
std::int64_t draw_new_keys(const Problem& p) {
  std::int64_t most = std::min(p.s, p.s_k);
  for (const Lengths* listed : {&p.given.s_k, &p.given.kv_eff_lens}) {
    if (!listed->empty()) most = std::min(most, std::ranges::min(*listed));
  }
  return most > 0 ? 1 + Dice(p.seed, Dice::kNewKeys).below(most) : 0;
}

void resolve_groups(Problem& p) {
  const auto limits = [&](const Lengths& pads) {
    return pads.empty() ? Lengths(p.b, kMaxSize) : pads;
  };
  Lengths query_limits = limits(p.s_qpad);
  const Lengths key_limits = limits(p.s_kpad);
  if (keys_follow_queries(p)) {
    std::ranges::transform(query_limits, key_limits, query_limits.begin(), std::ranges::min);
    p.seqlens_k = p.seqlens_q = complete(p, p.given.s, p.s, p.s_knew, query_limits, Dice::kQueries);
    return;
  }
  p.seqlens_q = complete(p, p.given.s, p.s, 0, query_limits, Dice::kQueries);
  p.seqlens_k = complete(p, p.given.s_k, p.s_k, p.s_knew, key_limits, Dice::kKeys);
}

}  // namespace

bool keys_follow_queries(const Problem& problem) {
  return problem.s_k == problem.s && problem.given.s_k == problem.given.s;
}

std::optional<std::string> why_lists_clash(const Problem& problem) {
  const Problem& p = problem;
  if (!has_lists(p)) return std::nullopt;
  if (p.b > kMaxSequences) {
    return fmt::format("-b={} is too many sequences with lengths or pads; use at most {}", p.b,
                       kMaxSequences);
  }
  if (p.group_mode && !(p.given.q_eff_lens.empty() && p.given.kv_eff_lens.empty())) {
    return fmt::format(
        "-{} is for batch mode; with -mode=1 or -varlen give the lengths in -s and -s_k, and the "
        "rows that they occupy in -s_qpad and -s_kpad",
        p.given.q_eff_lens.empty() ? "kv_eff_lens" : "q_eff_lens");
  }
  const std::vector<Count> counts = listed_counts(p.given);
  for (const auto& [flag, lengths] : counts) {
    if (lengths == counts[0].lengths || !p.group_mode) continue;
    return fmt::format("-{} lists {} and -{} lists {}; give every list the same count of lengths",
                       counts[0].flag, counts[0].lengths, flag, lengths);
  }
  if (counts.empty()) return std::nullopt;
  const auto [flag, most] = std::ranges::max(counts, {}, &Count::lengths);
  if (p.b >= most) return std::nullopt;
  return fmt::format("-b={} is fewer than the {} lengths of -{}; leave -b out, or use {} or more",
                     p.b, most, flag, most);
}

void resolve_lengths(Problem& problem, bool b_is_given) {
  Problem& p = problem;
  if (p.s_knew < 0) p.s_knew = draw_new_keys(p);
  if (!has_lists(p)) return;
  const std::vector<Count> counts = listed_counts(p.given);
  if (!b_is_given && !counts.empty()) p.b = std::ranges::max(counts, {}, &Count::lengths).lengths;
  if (why_lists_clash(p)) return;

  p.s_qpad = repeat_last(p.given.s_qpad, p.b);
  p.s_kpad = repeat_last(p.given.s_kpad, p.b);
  p.seqlens_knew = repeat_last(p.given.s_knew, p.b);
  if (std::ranges::count(p.seqlens_knew, p.s_knew) == p.b) p.seqlens_knew.clear();
  if (p.group_mode) return resolve_groups(p);
  p.seqlens_q = repeat_last(p.given.q_eff_lens, p.b);
  p.seqlens_k = repeat_last(p.given.kv_eff_lens, p.b);
}

}  // namespace fmha
