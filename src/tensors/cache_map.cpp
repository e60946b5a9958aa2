#include "tensors/cache_map.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "device/hash.hpp"
#include "problem/prefix.hpp"

namespace fmha {
namespace {

enum Stream : std::uint64_t { kSlots = 1, kPages };

// Sattolo's shuffle leaves no number in its place, so a kernel that ignores a table always fails.
std::vector<std::int32_t> shuffled(std::int64_t count, std::uint64_t seed, Stream stream) {
  const std::uint64_t key = hash_at(seed, stream);
  std::vector<std::int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  for (std::size_t i = 1; i < numbers.size(); ++i) {
    std::swap(numbers[i], numbers[hash_at(key, i) % i]);
  }
  return numbers;
}

}  // namespace

CacheMap::CacheMap(const Problem& problem)
    : sequences_(every_sequence(problem)), page_rows_(problem.page_block_size) {
  if (!has_pages_or_slots(problem)) return;
  const CacheExtents extents = cache_extents(problem);
  if (problem.cache_batch_idx) {
    cache_index_ = shuffled(extents.slots, problem.seed, kSlots);
    cache_index_.resize(problem.b);
  }
  if (page_rows_ == 0) return;

  const std::vector<std::int32_t> pages = shuffled(extents.entries, problem.seed, kPages);
  table_stride_ = extents.table_stride;
  block_table_.assign(extents.slots * table_stride_, pages.back());
  auto next = pages.begin();
  const Prefix prefix(problem);
  const auto row_of = [&](std::int64_t n) { return &block_table_[slot_of(n) * table_stride_]; };
  for (std::int64_t n = 0; n < problem.b; ++n) {
    for (std::int64_t key = prefix.borrowed_keys(n); key < sequences_[n].keys; key += page_rows_) {
      row_of(n)[key / page_rows_] = *next++;
    }
  }
  for (std::int64_t n = 0; n < problem.b; ++n) {
    std::copy_n(row_of(prefix.owner()), prefix.borrowed_keys(n) / page_rows_, row_of(n));
  }
}

std::int64_t CacheMap::slot_of(std::int64_t sequence) const {
  return cache_index_.empty() ? sequence : cache_index_[sequence];
}

CacheMap::Spot CacheMap::locate(std::int64_t sequence, std::int64_t key) const {
  if (page_rows_ > 0) {
    return {block_table_[slot_of(sequence) * table_stride_ + key / page_rows_], key % page_rows_};
  }
  if (!cache_index_.empty()) return {slot_of(sequence), key};
  return {sequences_[sequence].batch, sequences_[sequence].first_key + key};
}

std::vector<std::int64_t> appended_rows(const Problem& problem) {
  const Problem& p = problem;
  const CacheMap map(p);
  const std::vector<Sequence> sequences = every_sequence(p);
  const std::int64_t entry_rows =
      has_pages_or_slots(p) ? cache_extents(p).entry_rows : extents_of(p).s_k;
  std::vector<std::int64_t> rows;
  rows.reserve(p.h_k * total_new_keys(p));
  const std::int64_t per_entry = p.seqlens_knew.empty() ? 1 : p.b;  // sequences
  for (std::int64_t first = 0; first < p.b; first += per_entry) {
    for (std::int64_t head = 0; head < p.h_k; ++head) {
      for (std::int64_t n = first; n < first + per_entry; ++n) {
        const std::int64_t end = sequences[n].keys;
        for (std::int64_t key = end - new_keys_of(p, n); key < end; ++key) {
          const auto [entry, row] = map.locate(n, key);
          rows.push_back((entry * p.h_k + head) * entry_rows + row);
        }
      }
    }
  }
  return rows;
}

}  // namespace fmha
