#include "operands/input_mask.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <list>
#include <utility>

#include "operands/input_lists.hpp"
#include "problem/census.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

// The columns that one stored tensor leaves visible in each row.
class StoredRows {
 public:
  StoredRows(Tensor stored, const Problem& problem)
      : stored_(std::move(stored)),
        places_(problem, Places::Axis::kQueries, stored_.shape().heads),
        values_(stored_.shape().columns) {}

  const KeyRanges& visible_to(const Place& query) {
    const Shape& shape = stored_.shape();
    const std::int64_t row =
        shape.rows == 1 ? query.sequence % shape.batch * shape.heads + query.head % shape.heads
                        : places_.row_of(query, shape.batch > 1);
    if (std::exchange(row_, row) == row || values_.empty()) return visible_;
    read_as_bias(stored_, row, values_);
    visible_.clear();
    for (auto end = values_.begin(); end != values_.end();) {
      const auto first = std::find_if(end, values_.end(), [](float x) { return x != -INFINITY; });
      end = std::find(first, values_.end(), -INFINITY);
      extend(visible_, {first - values_.begin(), end - values_.begin()});
    }
    return visible_;
  }

 private:
  Tensor stored_;
  Places places_;
  std::vector<float> values_;
  std::int64_t row_ = -1;  // the last one, which many queries may share
  KeyRanges visible_;
};

ScoreCensus census_under(InputFile& file, const std::vector<const StoredInput*>& terms,
                         const Problem& problem) {
  std::list<StoredRows> tensors;
  ScoreFilter filter;
  for (const StoredInput* term : terms) {
    tensors.emplace_back(file.read(*term), problem);
    filter.by_head |= term->shape.heads > 1;
    filter.by_sequence |= term->shape.batch > 1;
  }
  filter.narrow = [&](const Place& query, KeyRanges& seen) {
    for (StoredRows& rows : tensors) seen = intersected(seen, rows.visible_to(query));
  };
  std::optional<StoredLists> lists;
  if (problem.topk > 0 && file.find(Role::kIndices) != nullptr) {
    lists.emplace(problem, file.read(*file.find(Role::kIndices)));
    filter.read_list = [&](const Place& query, KeyList& list) { lists->read(query, list); };
  }
  return take_census(problem, filter);
}

}  // namespace

void adopt_mask(InputFile& file, bool is_given, Problem& problem) {
  const StoredInput* const mask = file.booleans();
  if (mask == nullptr || file.booleans_are_bias(problem)) return;
  Problem loaded = problem;
  if (has_own_pattern(problem.mask)) loaded.mask = {};
  loaded.mask.pattern = Pattern::kLoaded;
  loaded.mask.by_entry = mask->shape.batch != 1;
  loaded.mask.by_head = mask->shape.heads != 1;
  loaded.mask.by_query = mask->shape.rows != 1;
  if (has_own_pattern(problem.mask)) {
    file.check_shapes(loaded);
    const double flagged = take_census(without_lists(problem), {}).scores;
    const double hidden = flagged - census_under(file, {mask}, without_lists(problem)).scores;
    if (hidden == 0 &&
        (is_given || census_under(file, {mask}, without_lists(loaded)).scores == flagged))
      return;
    if (is_given) {
      throw BadTensorFile(fmt::format(
          "tensor '{0}' hides {1:.0f} scores that -mask={2} shows, and a case has one pattern; "
          "leave out -mask, or give -load_ignore={0}",
          mask->name, hidden, to_text(problem.mask)));
    }
  }
  problem = std::move(loaded);
}

std::optional<ScoreCensus> loaded_census(InputFile& file, const Problem& problem) {
  std::vector<const StoredInput*> terms;
  for (const Role role : file.supplied(problem)) {
    if (!is_one_of(role, {Role::kBias, Role::kMask})) continue;
    std::ranges::copy(file.terms(problem, role), std::back_inserter(terms));
  }
  if (terms.empty() && (problem.topk == 0 || file.find(Role::kIndices) == nullptr))
    return std::nullopt;
  return census_under(file, terms, problem);
}

}  // namespace fmha
