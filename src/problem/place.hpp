#pragma once

#include <cstdint>
#include <vector>

#include "problem/problem.hpp"

namespace fmha {

// A query or a key within its sequence.
struct Place {
  std::int64_t head;  // numbered in b, h order
  std::int64_t index;
  std::int64_t queries, keys;  // of the sequence
  std::int64_t sequence = 0;
};

// Of a query among the keys: for the mask, and for ALiBi.
inline std::int64_t position_of(const Problem& p, const Place& query) {
  return query.index + (is_bottom_right(p) ? query.keys - query.queries : 0);
}

inline std::int64_t alibi_position_of(const Problem& p, const Place& query) {
  return p.mask.has_limit() ? position_of(p, query) : query.index + query.keys - query.queries;
}

// The keys that a mask would show a query if there were keys at every integer.
struct Reach {
  std::int64_t first, last;
};

Reach reach_of(const Mask& mask, const Place& query);

// Finds the place of each row of a tensor without padding.
class Places {
 public:
  enum class Axis { kQueries, kKeys };

  Places(const Problem& problem, Axis axis, std::int64_t heads);

  // `row` is numbered in b, h, s order.
  Place operator()(std::int64_t row) const;

  // The other way, for a place of a tensor with this many heads or all of the problem's. Without
  // `by_entry` the batch entries share their rows.
  std::int64_t row_of(const Place& place, bool by_entry) const;

 private:
  std::vector<Sequence> sequences_;
  std::vector<std::int64_t> starts_;  // of the sequences, in group mode
  std::int64_t heads_, rows_ = 0;
  std::int64_t queries_, keys_;  // where there are no sequences
};

}  // namespace fmha
