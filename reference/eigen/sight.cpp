#include "reference/eigen/sight.hpp"

namespace fmha::reference {

bool Sight::look(const Queries& queries, const Keys& keys) {
  runs_.clear();
  starts_.assign(1, 0);
  hidden_ = queries.size() * keys.size();
  for (Index i = 0; i < queries.size(); ++i) {
    const Visibility& visibility = queries.head(i).visibility;
    const Index query = queries.index(i);
    if (keys.are_listed()) {
      for (Index j = 0; j < keys.size(); ++j) {
        if (visibility.sees(query, keys.index(j))) add({j, j + 1});
      }
    } else {
      visibility.for_each_run(query, keys.range,
                              [&](Range run) { add(run.moved(-keys.range.begin)); });
    }
    starts_.push_back(runs_.size());
  }
  return !runs_.empty();
}

void Sight::add(Range run) {
  hidden_ -= run.size();
  if (runs_.size() > starts_.back() && runs_.back().end == run.begin) {
    runs_.back().end = run.end;
  } else {
    runs_.push_back(run);
  }
}

}  // namespace fmha::reference
