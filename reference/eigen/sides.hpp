// The queries and the keys of one tile of scores. `rows` count through all heads of their tensor.
#pragma once

#include <span>
#include <vector>

#include "reference/setup.hpp"

namespace fmha::reference {

// The same queries of some heads of one group, head after head.
struct Queries {
  Queries(std::vector<Head> members, Range some) : heads(std::move(members)), range(some) {
    for (Index i = 0; i < size(); ++i) rows.push_back(head(i).query_row(index(i)));
  }

  Index size() const { return std::ssize(heads) * range.size(); }
  const Head& head(Index i) const { return heads[i / range.size()]; }
  Index index(Index i) const { return range.begin + i % range.size(); }  // within the sequence

  std::vector<Head> heads;
  Range range;
  std::vector<Index> rows;
};

// Neighbouring keys, or with a `list` those in these places of it.
struct Keys {
  Keys(const Setup& setup, const Head& head, Range some, std::span<const std::int32_t> list = {})
      : range(some), list(list) {
    for (Index j = 0; j < size(); ++j) {
      facts.push_back(setup.keys[rows.emplace_back(head.key_row(index(j)))]);
    }
  }

  Index size() const { return range.size(); }
  bool are_listed() const { return !list.empty(); }
  Index index(Index j) const { return are_listed() ? list[range.begin + j] : range.begin + j; }

  Range range;
  std::span<const std::int32_t> list;
  std::vector<Index> rows;
  std::vector<KeyFacts> facts;
};

}  // namespace fmha::reference
