#include "operands/sinks.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "operands/list_tensors.hpp"
#include "operands/sequence_rows.hpp"
#include "problem/cache.hpp"
#include "problem/key_lists.hpp"
#include "tensors/mixed_inputs.hpp"

namespace fmha {
namespace {

constexpr std::int64_t kSampledQueries = 7;
constexpr std::int64_t kSampledKeys = 2048;
constexpr double kWidestOffset = 1.5;  // from the LSE: a share of 18% to 82%

std::vector<float> numbers_of(const Tensor& tensor, std::int64_t row) {
  std::vector<float> values(tensor.shape().columns);
  tensor.read_rows(row, values);
  return values;
}

// Estimates a row's LSE without its sink, from evenly spaced keys and without RoPE.
class RowSums {
 public:
  explicit RowSums(const Operands& operands)
      : operands_(operands),
        p_(operands.problem()),
        queries_(p_, Role::kQ),
        keys_(p_, Role::kK),
        lists_(p_, Role::kIndices) {}

  // -inf where the row sees no key.
  double lse(const Place& query) const {
    KeyRanges seen;
    find_visible_keys(p_, query, seen);
    if (p_.topk > 0) seen = intersected(seen, listed(query));
    if (is_mixed(p_.init)) return typical_lse(p_, query, seen);  // most heads may be left as zeros
    const std::vector<double> scores = sampled_scores(query, seen);
    const double top = scores.empty() ? -HUGE_VAL : std::ranges::max(scores);
    if (!std::isfinite(top)) return -HUGE_VAL;
    double sum = 0;
    for (const double score : scores) sum += std::exp(score - top);
    return top +
           std::log(sum * static_cast<double>(count_of(seen)) / static_cast<double>(scores.size()));
  }

 private:
  KeyRanges listed(const Place& query) const {
    const auto entries = list_at(operands_[Role::kIndices],
                                 lists_(query.sequence, query.head / (p_.h / p_.h_k), query.index));
    KeyList list(entries.begin(), entries.end());
    return ranges_of(list);
  }

  // A query's row of a bias or of a loaded mask, which may be shared along any axis.
  std::vector<float> row_of(Role role, const Place& query) const {
    const Shape& shape = operands_[role].shape();
    const std::int64_t rows = operands_[Role::kQ].shape().rows;
    const std::int64_t own = queries_(query.sequence, query.head, query.index);
    const std::int64_t head =
        own / rows / p_.h % shape.batch * shape.heads + query.head % shape.heads;
    return numbers_of(operands_[role], head * shape.rows + own % rows % shape.rows);
  }

  std::vector<double> sampled_scores(const Place& query, const KeyRanges& seen) const {
    const std::vector<float> q =
        numbers_of(operands_[Role::kQ], queries_(query.sequence, query.head, query.index));
    std::vector<float> k(p_.d), bias, mask;
    if (is_elementwise(p_.bias)) bias = row_of(Role::kBias, query);
    if (p_.mask.pattern == Pattern::kLoaded) mask = row_of(Role::kMask, query);
    double slope = 0;
    if (has_alibi(p_)) {
      const Tensor& slopes = operands_[Role::kSlopes];
      slope = numbers_of(slopes, query.sequence % slopes.shape().batch * p_.h + query.head)[0];
    }
    const std::int64_t position = alibi_position_of(p_, query);
    const double cap = p_.logits_soft_cap;
    const std::int64_t step = count_of(seen) / kSampledKeys + 1;
    std::vector<double> scores;
    std::int64_t skipped = 0;
    for (const auto& [first, end] : seen) {
      std::int64_t key = first + skipped;
      for (; key < end; key += step) {
        operands_[Role::kK].read_rows(keys_(query.sequence, query.head / (p_.h / p_.h_k), key), k);
        double score =
            softmax_scale(p_) * std::transform_reduce(q.begin(), q.end(), k.begin(), 0.0);
        if (cap > 0) score = cap * std::tanh(score / cap);
        score += bias.empty() ? -slope * static_cast<double>(std::abs(position - key)) : bias[key];
        scores.push_back(mask.empty() || mask[key] != 0 ? score : -HUGE_VAL);
      }
      skipped = key - end;
    }
    return scores;
  }

  const Operands& operands_;
  const Problem& p_;
  SequenceRows queries_, keys_, lists_;
};

// Evenly spaced among those of all sequences.
std::vector<Place> sampled_queries(const Problem& p) {
  const std::vector<Sequence> sequences = every_sequence(p);
  std::int64_t total = 0, before = 0;
  for (const Sequence& one : sequences) total += one.queries;
  std::vector<Place> queries;
  for (std::int64_t n = 0; n < p.b; before += sequences[n++].queries) {
    while (std::ssize(queries) < kSampledQueries) {
      const std::int64_t index =
          (2 * std::ssize(queries) + 1) * total / (2 * kSampledQueries) - before;
      if (index >= sequences[n].queries) break;
      queries.push_back({0, index, sequences[n].queries, sequences[n].keys, n});
    }
  }
  return queries;
}

}  // namespace

void fill_sinks(Operands& operands) {
  const Problem& p = operands.problem();
  std::vector<float> sinks(p.h);
  generate({Init::kUniform, p.seed, static_cast<std::uint64_t>(Role::kSinks)}, 0, sinks);
  const RowSums sums(operands);
  std::vector<Place> queries = sampled_queries(p);
  for (std::int64_t head = 0; head < p.h; ++head) {
    std::vector<double> found;
    for (Place& query : queries) {
      query.head = head;
      if (const double lse = sums.lse(query); std::isfinite(lse)) found.push_back(lse);
    }
    std::ranges::sort(found);
    const double typical = found.empty() ? 0 : found[found.size() / 2];
    sinks[head] = static_cast<float>(typical + kWidestOffset * (2 * sinks[head] - 1));
  }
  operands[Role::kSinks].write_rows(0, sinks);
}

}  // namespace fmha
