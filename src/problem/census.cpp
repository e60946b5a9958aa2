#include "problem/census.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "problem/cache.hpp"
#include "problem/mask_rules.hpp"
#include "problem/masked_bias.hpp"
#include "problem/prefix.hpp"

namespace fmha {
namespace {

// Counts of scores are differences of large triangles, which a double would round.
using Wide = __int128_t;

// Uniting costs a pass over both sides, so the ranges of short rows are gathered first.
constexpr std::size_t kLongerThanWaiting = 16;

// What the queries of some heads of one sequence see.
struct Sight {
  Wide scores = 0, blind_rows = 0;
  KeyRanges keys = {};
};

// The sum of min(x, cap) for x from 1 to n.
Wide capped_triangle(Wide n, Wide cap) {
  if (n <= 0) return 0;
  const Wide rising = std::min(n, cap);
  return rising * (rising + 1) / 2 + (n - rising) * cap;
}

// Row i has clamp(i + diagonal + 1, 0, keys) keys with j - i <= diagonal.
Wide scores_up_to(Wide queries, Wide keys, Wide diagonal) {
  return capped_triangle(queries + diagonal, keys) - capped_triangle(diagonal, keys);
}

Sight sight_of_band(const Mask& mask, std::int64_t queries, std::int64_t keys) {
  if (queries == 0) return {};
  const std::int64_t shift = mask.alignment == Alignment::kBottomRight ? keys - queries : 0;
  const std::int64_t first = mask.left < 0 ? -queries : shift - mask.left;  // of j - i
  const std::int64_t last = mask.right < 0 ? keys : shift + mask.right;
  const std::int64_t sinks = std::min(mask.sink_keys, keys), end = std::min(queries + last, keys);
  const KeyRange seeing = {std::max<std::int64_t>(-last, 0),
                           sinks > 0 ? queries : std::min(keys - first, queries)};
  Sight sight = {scores_up_to(queries, keys, last) - scores_up_to(queries, keys, first - 1) +
                     scores_up_to(queries, sinks, first - 1),
                 queries - (keys > 0 ? seeing.size() : 0)};
  extend(sight.keys, {0, std::min(sinks, end)});
  extend(sight.keys, {std::max<std::int64_t>(first, 0), end});
  return sight;
}

void narrow_to_list(const Problem& p, const ScoreFilter& filter, const Place& query,
                    KeyRanges& seen) {
  KeyList list;
  if (filter.read_list) {
    filter.read_list(query, list);
  } else {
    draw_list(p, query, list);
  }
  seen = intersected(seen, ranges_of(list));
}

void add_rows(const Problem& p, const ScoreFilter& filter, Place query, Sight& sight) {
  KeyRanges seen;
  std::vector<KeyRange> waiting;  // until they are worth a pass over the sight's
  const auto unite = [&] {
    if (!std::ranges::is_sorted(waiting, {}, &KeyRange::first)) {
      std::ranges::sort(waiting, {}, &KeyRange::first);
    }
    sight.keys = united(sight.keys, waiting);
    waiting.clear();
  };
  for (std::int64_t rows = 1; query.index < query.queries; query.index += rows) {
    find_visible_keys(p, query, seen);
    if (filter.narrow) filter.narrow(query, seen);
    if (p.topk > 0) narrow_to_list(p, filter, query, seen);
    if (!filter.narrow && p.topk == 0) rows = queries_alike(p, query);
    sight.scores += Wide{count_of(seen)} * rows;
    if (seen.empty()) {
      sight.blind_rows += rows;
    } else if (sight.keys.size() != 1 || seen.front().first < sight.keys[0].first ||
               seen.back().first > sight.keys[0].end) {
      waiting.insert(waiting.end(), seen.begin(), seen.end());
      if (kLongerThanWaiting * waiting.size() >= sight.keys.size()) unite();
    } else {  // the usual case, which allocates nothing
      extend(sight.keys, seen.back());
    }
  }
  unite();
}

KeyRanges pages_of(const KeyRanges& keys, std::int64_t page_rows) {
  KeyRanges pages;
  for (const auto& [first, end] : keys)
    extend(pages, {first / page_rows, (end - 1) / page_rows + 1});
  return pages;
}

class Counter {
 public:
  Counter(const Problem& problem, const ScoreFilter& filter)
      : p_(problem),
        filter_(filter),
        prefix_(problem),
        by_head_(filter.by_head || mask_differs_by_head(problem)),
        shared_(by_head_ || problem.topk > 0 ? problem.h_k : 1) {}

  ScoreCensus count() {
    const bool apart = !p_.seqlens_knew.empty() || filter_.by_sequence || p_.topk > 0;
    std::int64_t n = 0;
    for (const Sequence& one : apart ? every_sequence(p_) : sequences_of(p_)) {
      add({n * p_.h, 0, one.queries, one.keys, n}, 1);
      ++n;
    }
    if (n == 0) add({0, 0, p_.s, p_.s_k}, static_cast<double>(p_.b));
    for (const KeyRanges& keys : shared_) census_.old_keys += kv_heads() * real(count_of(keys));
    return census_;
  }

 private:
  static double real(Wide count) { return static_cast<double>(count); }

  // How many heads one that is counted stands for.
  double query_heads() const { return real(by_head_ ? 1 : p_.h / std::ssize(shared_)); }
  double kv_heads() const { return real(p_.h_k / std::ssize(shared_)); }

  Sight sight_of_group(Place first, std::int64_t group) const {
    if (!leaves_band(p_) && !filter_.narrow && p_.topk == 0)
      return sight_of_band(p_.mask, first.queries, first.keys);
    const std::int64_t members = by_head_ ? p_.h / p_.h_k : 1;
    Sight sight;
    first.head += group * (p_.h / p_.h_k);
    for (std::int64_t n = 0; n < members; ++n, ++first.head) add_rows(p_, filter_, first, sight);
    return sight;
  }

  // `first` is the first query of the first of `copies` equal sequences.
  void add(const Place& first, double copies) {
    const std::int64_t border = prefix_.shared_keys(first.sequence);
    const std::int64_t old =
        std::max<std::int64_t>(first.keys - new_keys_of(p_, first.sequence), 0);
    KeyRanges touched;
    extend(touched, {old, first.keys});
    double scores = 0;
    for (std::int64_t group = 0; group < std::ssize(shared_); ++group) {
      const Sight sight = sight_of_group(first, group);
      scores += query_heads() * real(sight.scores);
      census_.blind_rows += copies * query_heads() * real(sight.blind_rows);
      census_.old_keys +=
          copies * kv_heads() * real(count_of(intersected(sight.keys, {{border, old}})));
      if (border > 0)
        shared_[group] = united(shared_[group], intersected(sight.keys, {{0, border}}));
      if (p_.page_block_size > 0) touched = united(touched, sight.keys);
    }
    census_.scores += copies * scores;
    census_.most_scores = std::max(census_.most_scores, scores);
    if (p_.page_block_size == 0) return;
    census_.pages += copies * real(count_of(pages_of(touched, p_.page_block_size)));
  }

  const Problem& p_;
  const ScoreFilter& filter_;
  Prefix prefix_;
  bool by_head_;
  std::vector<KeyRanges> shared_;  // the visible keys of shared pages, in each KV head that counts
  ScoreCensus census_;
};

ScoreCensus census_under_init(const Problem& p) {
  ScoreFilter filter{p.bias != Bias::kMatrix, p.bias == Bias::kMatrixPerEntry};
  const double heads = filter.by_head || mask_differs_by_head(p) ? static_cast<double>(p.h) : 1;
  if (!MaskedBias::applies_to(p) ||
      heads * queries_to_count(p, filter.by_sequence) > kMostCountedQueries) {
    return take_census(p, {});
  }
  filter.narrow = [bias = MaskedBias(p)](const Place& query, KeyRanges& seen) {
    seen = intersected(seen, {{bias.hidden_columns(query), kMaxSize}});
  };
  return take_census(p, filter);
}

}  // namespace

ScoreCensus take_census(const Problem& problem, const ScoreFilter& filter) {
  return Counter(problem, filter).count();
}

ScoreCensus census_of(const Problem& problem) {
  if (problem.loaded_census) return *problem.loaded_census;
  if (!leaves_band(problem) && !MaskedBias::applies_to(problem) && problem.topk == 0) {
    return take_census(problem, {});
  }
  // A case is asked for its work many times in a row.
  thread_local std::optional<std::pair<Problem, ScoreCensus>> last;
  if (!last || last->first != problem) {
    last.emplace(problem, why_invalid(problem)
                              ? take_census(within_limits(without_lists(problem)), {})
                              : census_under_init(problem));
  }
  return last->second;
}

}  // namespace fmha
