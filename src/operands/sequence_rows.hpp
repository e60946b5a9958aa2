#pragma once

#include <functional>
#include <vector>

#include "operands/roles.hpp"
#include "tensors/cache_map.hpp"

namespace fmha {

// Where the rows of each sequence lie in one of a problem's tensors: Q, O, LSE, a bias, the lists,
// K, V or the new keys and values. Its rows are numbered in b, h, s order.
class SequenceRows {
 public:
  SequenceRows(const Problem& problem, Role role);

  std::int64_t heads() const { return shape_.heads; }
  std::int64_t count(std::int64_t sequence) const { return runs_[sequence].count; }
  std::int64_t operator()(std::int64_t sequence, std::int64_t head, std::int64_t index) const;

  struct Row {
    std::int64_t sequence, head, index;
    std::int64_t stored;
  };

  // In order. A row that sequences share comes once for each.
  void for_each(const std::function<void(const Row&)>& visit) const;
  void for_each_of(std::int64_t sequence, const std::function<void(const Row&)>& visit) const;

 private:
  struct Run {
    std::int64_t batch, first, count;
  };

  Shape shape_;
  std::vector<Run> runs_;
  std::optional<CacheMap> map_;  // of K and V
};

}  // namespace fmha
