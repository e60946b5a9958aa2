#pragma once

#include <cstdint>
#include <vector>

#include "problem/cache.hpp"

namespace fmha {

// Where each key lies in K and V, with or without pages and slots. The seed shuffles those.
class CacheMap {
 public:
  struct Spot {
    std::int64_t entry, row;
  };

  explicit CacheMap(const Problem& problem);

  Spot locate(std::int64_t sequence, std::int64_t key) const;

  // Each is empty where the problem has none. An entry that no key has names a page that none has.
  const std::vector<std::int32_t>& block_table() const { return block_table_; }
  const std::vector<std::int32_t>& cache_index() const { return cache_index_; }

 private:
  std::int64_t slot_of(std::int64_t sequence) const;

  std::vector<Sequence> sequences_;
  std::int64_t page_rows_, table_stride_ = 0;
  std::vector<std::int32_t> block_table_, cache_index_;
};

// For each row of the appended keys, the row of K or V that it goes to; both in b, h, s order.
// Where their counts differ, the appended keys of all sequences are one batch entry.
std::vector<std::int64_t> appended_rows(const Problem& problem);

}  // namespace fmha
