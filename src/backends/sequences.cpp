#include "backends/sequences.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <stdexcept>

namespace fmha::backends {
namespace {

using Rows = StoredLengths::Rows;

// One side of the sequences.
struct Side {
  const char* name;
  std::int64_t fmha_sequence::*first;
  std::int64_t fmha_sequence::*count;
  std::int64_t extent;
};

// Returns the longest's count of rows.
std::int64_t check_rows(const std::vector<fmha_sequence>& sequences, std::int64_t batches,
                        const Side& side) {
  std::vector<std::array<std::int64_t, 3>> spans;
  std::int64_t longest = 0;
  for (const fmha_sequence& sequence : sequences) {
    const std::int64_t first = sequence.*side.first;
    const std::int64_t count = sequence.*side.count;
    if (sequence.batch < 0 || sequence.batch >= batches || first < 0 || count < 0 ||
        count > side.extent - first) {
      throw std::invalid_argument(
          fmt::format("a sequence has {} {} from row {} of entry {}, in {} entries of {} rows",
                      count, side.name, first, sequence.batch, batches, side.extent));
    }
    if (count > 0) spans.push_back({sequence.batch, first, first + count});
    longest = std::max(longest, count);
  }
  std::sort(spans.begin(), spans.end());
  for (std::size_t i = 1; i < spans.size(); ++i) {
    const auto [batch, first, end] = spans[i];
    if (batch == spans[i - 1][0] && first < spans[i - 1][2]) {
      throw std::invalid_argument(
          fmt::format("two sequences share {} from row {} of entry {}", side.name, first, batch));
    }
  }
  return longest;
}

std::int64_t check_cached_keys(const std::vector<fmha_sequence>& sequences,
                               const fmha_problem& problem) {
  std::int64_t longest = 0;
  for (const fmha_sequence& sequence : sequences) {
    if (sequence.first_key != 0 || sequence.keys < 0 ||
        (problem.page_rows == 0 && sequence.keys > problem.s_k)) {
      throw std::invalid_argument(
          fmt::format("a sequence has {} keys from row {}; in a cache they start at row 0, and a "
                      "slot has s_k={}",
                      sequence.keys, sequence.first_key, problem.s_k));
    }
    longest = std::max(longest, sequence.keys);
  }
  return longest;
}

// The packed rows that sequences have so far.
class TakenRows {
 public:
  bool overlap(Rows rows) const {
    const auto after = ends_.lower_bound(rows.first + rows.count);
    return rows.count > 0 && after != ends_.begin() && std::prev(after)->second > rows.first;
  }

  void add(Rows rows) {
    if (rows.count > 0) ends_[rows.first] = rows.first + rows.count;
  }

 private:
  std::map<std::int64_t, std::int64_t> ends_;  // by their starts
};

std::int64_t key_capacity(const fmha_problem& p) {
  return p.page_rows > 0 ? p.table_stride * p.page_rows : p.s_k;
}

}  // namespace

Rows StoredLengths::operator[](std::int64_t n) const {
  const std::int64_t first = starts != nullptr ? std::clamp<std::int64_t>(starts[n], 0, extent) : 0;
  const std::int64_t end = starts != nullptr ? starts[n + 1] : extent;
  const std::int64_t count = lengths != nullptr ? lengths[n] : end - first;
  return {first, std::clamp<std::int64_t>(count, 0, std::min(most, extent - first))};
}

Sequences::Sequences(const fmha_problem& problem)
    : size_(problem.b), most_queries_(problem.s), most_keys_(problem.s_k) {
  if (problem.device_lengths != 0) {
    take_bounds(problem);
    return;
  }
  if (problem.sequence_count != 0) take_listed(problem);
  query_bound_ = most_queries_;
  key_bound_ = most_keys_;
}

Sequences::Sequences(const fmha_problem& problem, const fmha_buffers& buffers)
    : Sequences(problem) {
  const fmha_problem& p = problem;
  const bool packed = buffers.cu_seqlens_q != nullptr;
  const bool packed_keys = buffers.cu_seqlens_k != nullptr;
  if (packed_keys != (packed && p.cache_entries == 0)) {
    throw std::invalid_argument(
        "cu_seqlens_k goes with cu_seqlens_q, except that a cache has none");
  }
  const StoredLengths all_queries{buffers.cu_seqlens_q, buffers.seqlens_q, p.s, most_queries_};
  const StoredLengths all_keys{buffers.cu_seqlens_k, buffers.seqlens_k, key_capacity(p),
                               most_keys_};
  const bool writes_keys = packed_keys && (p.direction == FMHA_BACKWARD || p.new_keys > 0);
  TakenRows taken_queries, taken_keys;
  listed_.resize(size_);
  most_queries_ = most_keys_ = 0;
  for (std::int64_t n = 0; n < size_; ++n) {
    const std::int64_t batch = packed ? 0 : n;
    const Rows queries = all_queries[n];
    const Rows keys = all_keys[n];
    if (batch >= p.b || taken_queries.overlap(queries) || taken_keys.overlap(keys)) continue;
    if (packed) taken_queries.add(queries);
    if (writes_keys) taken_keys.add(keys);
    listed_[n] = {batch, queries.first, queries.count, keys.first, keys.count};
    most_queries_ = std::max(most_queries_, queries.count);
    most_keys_ = std::max(most_keys_, keys.count);
  }
}

void Sequences::take_bounds(const fmha_problem& problem) {
  const fmha_problem& p = problem;
  if (std::min({p.sequence_count, p.max_queries, p.max_keys, p.max_total_keys}) < 0) {
    throw std::invalid_argument("neither sequence_count nor a bound may be negative");
  }
  size_ = p.sequence_count;
  query_bound_ = p.max_queries > 0 ? p.max_queries : p.s;
  key_bound_ = p.max_keys > 0 ? p.max_keys : key_capacity(p);
  most_queries_ = std::min(query_bound_, p.s);
  most_keys_ = std::min(key_bound_, key_capacity(p));
  if (p.bias_kind == FMHA_ELEMENTWISE_BIAS) {
    most_keys_ = std::min(most_keys_, std::max<std::int64_t>(p.bias_columns, 0));
  }
}

void Sequences::take_listed(const fmha_problem& problem) {
  if (problem.sequence_count < 0 || problem.sequences == nullptr) {
    throw std::invalid_argument(
        fmt::format("sequence_count={} needs an array of that many", problem.sequence_count));
  }
  size_ = problem.sequence_count;
  listed_.assign(problem.sequences, problem.sequences + size_);
  most_queries_ =
      check_rows(listed_, problem.b,
                 {"queries", &fmha_sequence::first_query, &fmha_sequence::queries, problem.s});
  most_keys_ =
      problem.cache_entries > 0
          ? check_cached_keys(listed_, problem)
          : check_rows(listed_, problem.b,
                       {"keys", &fmha_sequence::first_key, &fmha_sequence::keys, problem.s_k});
}

fmha_sequence Sequences::operator[](std::int64_t index) const {
  return listed_.empty() ? fmha_sequence{index, 0, most_queries_, 0, most_keys_} : listed_[index];
}

}  // namespace fmha::backends
