#include "backends/sequences.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace fmha::backends {
namespace {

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

}  // namespace

Sequences::Sequences(const fmha_problem& problem)
    : size_(problem.b), most_queries_(problem.s), most_keys_(problem.s_k) {
  if (problem.sequence_count == 0) return;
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
