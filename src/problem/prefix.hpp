// -shared_prefix: which keys the sequences have in common, and which of those lie in shared pages.
#pragma once

#include <cstdint>
#include <vector>

#include "problem/problem.hpp"

namespace fmha {

// A sequence starts with as much of the prefix as it has keys that are not appended. It shares the
// pages that those fill, and has copies of the rest in a page of its own.
class Prefix {
 public:
  explicit Prefix(const Problem& problem);

  std::int64_t equal_keys(std::int64_t sequence) const;
  std::int64_t shared_keys(std::int64_t sequence) const;

  // The first of the sequences that have most of it. The others take its keys.
  std::int64_t owner() const { return owner_; }

  // The leading keys of a sequence that lie in the owner's pages; 0 for the owner.
  std::int64_t borrowed_keys(std::int64_t sequence) const {
    return sequence == owner_ ? 0 : shared_keys(sequence);
  }

 private:
  std::vector<std::int64_t> equal_keys_;  // empty without a prefix
  std::int64_t page_rows_, owner_ = 0;
};

}  // namespace fmha
