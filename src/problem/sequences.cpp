// Where the sequences lie in the tensors.
#include <algorithm>
#include <numeric>

#include "problem/problem.hpp"

namespace fmha {
namespace {

// The query rows of a problem, or its keys. Results also describe invalid problems, so a list may
// be too short here.
struct Side {
  std::int64_t nominal;
  const std::vector<std::int64_t>&lengths, &pads;

  std::int64_t length(std::size_t n) const { return n < lengths.size() ? lengths[n] : nominal; }
  std::int64_t room(std::size_t n) const { return n < pads.size() ? pads[n] : length(n); }
  std::size_t listed() const { return std::max(lengths.size(), pads.size()); }

  std::int64_t entry_rows() const { return pads.empty() ? nominal : std::ranges::max(pads); }

  std::int64_t packed_rows() const {
    const std::vector<std::int64_t>& rooms = pads.empty() ? lengths : pads;
    return std::accumulate(rooms.begin(), rooms.end(), std::int64_t{0});
  }
};

Side queries_of(const Problem& p) { return {p.s, p.seqlens_q, p.s_qpad}; }
Side keys_of(const Problem& p) { return {p.s_k, p.seqlens_k, p.s_kpad}; }

}  // namespace

Extents extents_of(const Problem& problem) {
  const Side queries = queries_of(problem);
  const Side keys = keys_of(problem);
  if (!problem.group_mode) {
    return {problem.b, queries.entry_rows(), keys.entry_rows(), keys.entry_rows()};
  }
  const std::int64_t longest = keys.lengths.empty() ? 0 : std::ranges::max(keys.lengths);
  return {1, queries.packed_rows(), keys.packed_rows(), longest};
}

std::vector<Sequence> sequences_of(const Problem& problem) {
  const Side queries = queries_of(problem);
  const Side keys = keys_of(problem);
  std::vector<Sequence> sequences(std::max(queries.listed(), keys.listed()));
  std::int64_t batch = 0, first_query = 0, first_key = 0;
  for (std::size_t n = 0; n < sequences.size(); ++n) {
    sequences[n] = {batch, first_query, queries.length(n), first_key, keys.length(n)};
    if (problem.group_mode) {
      first_query += queries.room(n);
      first_key += keys.room(n);
    } else {
      ++batch;
    }
  }
  return sequences;
}

}  // namespace fmha
