#include "problem/prefix.hpp"

#include <algorithm>

#include "problem/cache.hpp"

namespace fmha {

Prefix::Prefix(const Problem& problem) : page_rows_(problem.page_block_size) {
  const Problem& p = problem;
  if (p.shared_prefix <= 0 || page_rows_ <= 0 || p.b > kMaxSequences) return;
  for (const Sequence& one : every_sequence(p)) {
    const std::int64_t old_keys = one.keys - new_keys_of(p, std::ssize(equal_keys_));
    equal_keys_.push_back(std::clamp<std::int64_t>(old_keys, 0, p.shared_prefix));
  }
  owner_ = std::ranges::max_element(equal_keys_) - equal_keys_.begin();
}

std::int64_t Prefix::equal_keys(std::int64_t sequence) const {
  return equal_keys_.empty() ? 0 : equal_keys_[sequence];
}

std::int64_t Prefix::shared_keys(std::int64_t sequence) const {
  return equal_keys_.empty() ? 0 : equal_keys_[sequence] / page_rows_ * page_rows_;
}

}  // namespace fmha
