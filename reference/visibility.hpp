// Which keys the queries of one head see, as docs/reference/features.md defines it.
#pragma once

#include "reference/portable.hpp"

namespace fmha::reference {

struct Visibility {
  Index s = 0, s_k = 0;
  Index lowest = 0, highest = 0;  // of j - i; `lowest` spares the sink keys
  Index sink_keys = 0;

  // The rest counts in the whole sequence, of which these rows may be an excerpt.
  Origin origin;
  Index shift = 0, chunk = 0;
  Pattern pattern;  // its tensor starts at this head's first query

  // Beyond these the limits hide all that a non-empty range could see, or be seen by.
  FMHA_ANYWHERE Range keys_around(Range queries) const {
    const Index first = sink_keys > 0 ? -s : queries.begin + lowest;
    return Range{first, queries.end + highest}.within({0, s_k});
  }
  FMHA_ANYWHERE Range queries_around(Range keys) const {
    return Range{keys.begin - highest, keys.begin < sink_keys ? s : keys.end - lowest}.within(
        {0, s});
  }

  // Some neighbouring keys that the query sees, from the first of `keys` that it does.
  FMHA_ANYWHERE Range first_run(Index query, Range keys) const {
    keys = keys.within(keys_around({query, query + 1}));
    const Index window = query + lowest;
    if (window <= sink_keys) return run_within_limits(query, keys);
    const Range run = run_within_limits(query, keys.within({0, sink_keys}));
    return run.size() > 0 ? run : run_within_limits(query, keys.within({window, s_k}));
  }

  FMHA_ANYWHERE bool sees(Index query, Index key) const {
    return first_run(query, {key, key + 1}).size() > 0;
  }

  // Calls visit(run) on all of `keys` that the query sees, in order.
  template <class Visit>
  FMHA_ANYWHERE void for_each_run(Index query, Range keys, Visit visit) const {
    while (keys.size() > 0) {
      const Range run = first_run(query, keys);
      if (run.size() == 0) return;
      visit(run);
      keys.begin = run.end;
    }
  }

 private:
  FMHA_ANYWHERE Range run_within_limits(Index query, Range keys) const {
    const Index i = query + origin.query;
    keys = keys.moved(origin.key);
    if (chunk > 0) keys = keys.within(part_around(i + shift, 0, chunk));
    return keys.size() > 0 ? pattern_run(i, keys).moved(-origin.key) : Range{};
  }

  FMHA_ANYWHERE Range pattern_run(Index i, Range keys) const {
    const Index p = i + shift;
    const Index a = pattern.a;
    switch (pattern.kind) {
      case Pattern::Kind::kNone:
        break;
      case Pattern::Kind::kPrefix:
        return keys.within({0, at_least(a, p + 1)});
      case Pattern::Kind::kAnswers:
        return keys.within(keys.begin < a ? Range{0, a} : part_around(p, a, pattern.b));
      case Pattern::Kind::kNeighbours:
        return p < 0 ? Range{} : neighbours_run(p, keys);
      case Pattern::Kind::kTree:
        return keys.begin < shift ? keys.within({0, shift}) : entries_run(i, shift, 1, keys);
      case Pattern::Kind::kBlocks:
        return p < 0 ? Range{} : entries_run(p / a, 0, a, keys);
      case Pattern::Kind::kElements:
        return entries_run(i, 0, 1, keys);
    }
    return keys;
  }

  // The keys from `first` on are cut into parts of `length`. This is the one that holds p.
  FMHA_ANYWHERE Range part_around(Index p, Index first, Index length) const {
    if (p < first) return {};
    const Index begin = p - (p - first) % length;
    return {begin, begin + at_most(length, origin.keys)};
  }

  // The square's side along one axis of the grid.
  FMHA_ANYWHERE Range side_around(Index centre, Index extent) const {
    const Index side = at_most(pattern.b, extent);
    const Index begin = at_most(at_least<Index>(centre - pattern.b / 2, 0), extent - side);
    return {begin, begin + side};
  }

  FMHA_ANYWHERE Range neighbours_run(Index p, Range keys) const {
    const Index width = pattern.a;
    const Range rows = side_around(p / width, (origin.keys - 1) / width + 1);
    const Range columns = side_around(p % width, width);
    const Index passed = keys.begin % width < columns.end ? 0 : 1;
    const Index row = at_least(keys.begin / width + passed, rows.begin);
    return row < rows.end ? keys.within(columns.moved(row * width)) : Range{};
  }

  // By one row of the tensor, whose entries stand for `width` keys each, from `first` on.
  FMHA_ANYWHERE Range entries_run(Index row, Index first, Index width, Range keys) const {
    if (row >= pattern.rows) return {};
    const std::uint8_t* const entries = pattern.data + row * pattern.row_stride;
    const Index last = at_most((keys.end - 1 - first) / width + 1, pattern.columns);
    Index begin = (keys.begin - first) / width;
    while (begin < last && entries[begin] == 0) ++begin;
    Index end = begin;
    while (end < last && entries[end] != 0) ++end;
    return keys.within({first + begin * width, first + end * width});
  }
};

}  // namespace fmha::reference
