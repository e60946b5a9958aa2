#include "operands/sequence_rows.hpp"

namespace fmha {

SequenceRows::SequenceRows(const Problem& problem, Role role) : shape_(shape_of(problem, role)) {
  if (is_one_of(role, {Role::kK, Role::kV})) map_.emplace(problem);
  const bool of_new_keys = is_one_of(role, {Role::kKNew, Role::kVNew});
  const bool packed = packs_new_keys(problem);
  std::int64_t before = 0;
  for (const Sequence& one : every_sequence(problem)) {
    const std::int64_t n = std::ssize(runs_);
    if (of_new_keys) {
      runs_.push_back({packed ? 0 : n, packed ? before : 0, new_keys_of(problem, n)});
      before += runs_.back().count;
    } else {  // batch entries may share a bias
      runs_.push_back({one.batch % shape_.batch, one.first_query, map_ ? one.keys : one.queries});
    }
  }
}

std::int64_t SequenceRows::operator()(std::int64_t sequence, std::int64_t head,
                                      std::int64_t index) const {
  const Run& run = runs_[sequence];
  const auto [entry, row] =
      map_ ? map_->locate(sequence, index) : CacheMap::Spot{run.batch, run.first + index};
  return (entry * shape_.heads + head) * shape_.rows + row;
}

void SequenceRows::for_each(const std::function<void(const Row&)>& visit) const {
  for (std::int64_t n = 0; n < std::ssize(runs_); ++n) for_each_of(n, visit);
}

void SequenceRows::for_each_of(std::int64_t sequence,
                               const std::function<void(const Row&)>& visit) const {
  for (std::int64_t head = 0; head < shape_.heads; ++head) {
    for (std::int64_t index = 0; index < count(sequence); ++index) {
      visit({sequence, head, index, (*this)(sequence, head, index)});
    }
  }
}

}  // namespace fmha
