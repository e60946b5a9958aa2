#include "reference/counts.hpp"

#include <algorithm>
#include <numeric>

namespace fmha::reference {
namespace {

// Fills in `keys` for the group that `first` begins. Returns the most queries that see one key.
Index count_group(const Layout& layout, const Head& first, Passes passes,
                  std::vector<Index>& keys) {
  const Index alike = layout.groups_see_alike() ? layout.group() : 1;  // heads that count as one
  // How many more queries see a key than the one before it.
  std::vector<Index> changes(passes == Passes::kForward ? 0 : first.visibility.s_k + 1);
  for (Index member = 0; member < layout.group(); member += alike) {
    const Head head = layout.member(first, member);
    for (Index i = 0; i < head.visibility.s; ++i) {
      layout.for_each_run(head, i, [&](Range run) {
        keys[head.query_row(i)] += run.size();
        if (changes.empty()) return;
        changes[run.begin] += alike;
        changes[run.end] -= alike;
      });
    }
  }
  for (Index member = 1; member < alike; ++member) {
    std::copy_n(keys.begin() + first.first_query, first.visibility.s,
                keys.begin() + layout.member(first, member).first_query);
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes.empty() ? 0 : std::ranges::max(changes);
}

}  // namespace

Counts count_visible(const Layout& layout, Index query_rows, Passes passes) {
  if (query_rows == 0) return {};
  std::vector<Index> keys(query_rows);
  const Index heads = layout.heads(Axis::kKeys);
  Index most_queries = 0;
#pragma omp parallel for reduction(max : most_queries) if (query_rows > kParallelElements / 16)
  for (Index n = 0; n < layout.sequence_count() * heads; ++n) {
    const Head first = layout.head(Axis::kKeys, n / heads, n % heads);
    most_queries = std::max(most_queries, count_group(layout, first, passes, keys));
  }
  const Index most_keys = std::ranges::max(keys);
  return {std::move(keys), most_keys, most_queries};
}

}  // namespace fmha::reference
