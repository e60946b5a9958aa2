#include "backends/cudnn/batch.hpp"

namespace fmha::cudnn {
namespace {

bool queries_fill_entries(const fmha_problem& problem, const backends::Sequences& sequences) {
  for (std::int64_t n = 0; n < problem.sequence_count; ++n) {
    if (sequences[n].batch != n || sequences[n].queries != problem.s) return false;
  }
  return true;
}

}  // namespace

Batch::Batch(const fmha_problem& problem)
    : sequences_(problem),
      has_lengths_(problem.sequence_count > 0 || problem.page_rows > 0),
      ragged_queries_(problem.page_rows > 0 ? !queries_fill_entries(problem, sequences_)
                                            : has_lengths_),
      ragged_keys_(has_lengths_ && problem.page_rows == 0),
      queries_(sequences_.most_queries()),
      keys_(sequences_.most_keys()) {
  // A bias is never ragged, and its gradient must be dense, so its shape decides.
  if (problem.sequence_count > 0 && problem.bias_kind == FMHA_ELEMENTWISE_BIAS) {
    queries_ = problem.s;
    keys_ = problem.bias_columns;
  }
}

std::vector<std::int32_t> Batch::lengths(Side side) const {
  std::vector<std::int32_t> lengths(size());
  for (std::int64_t n = 0; n < size(); ++n) {
    const fmha_sequence sequence = sequences_[n];
    lengths[n] =
        static_cast<std::int32_t>(side == Side::kQueries ? sequence.queries : sequence.keys);
  }
  return lengths;
}

std::vector<std::int64_t> Batch::offsets(Side side, const fmha_strides& strides) const {
  std::vector<std::int64_t> offsets(size());
  for (std::int64_t n = 0; n < size(); ++n) {
    const fmha_sequence sequence = sequences_[n];
    const std::int64_t first = side == Side::kQueries ? sequence.first_query : sequence.first_key;
    offsets[n] = sequence.batch * strides.batch + first * strides.row;
  }
  offsets.push_back(offsets.back() + lengths(side).back() * strides.row);
  return offsets;
}

}  // namespace fmha::cudnn
