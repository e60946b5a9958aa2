#include "reference/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "reference/sizes.hpp"

namespace fmha::reference {
namespace {

Index length_of(const Sequence& sequence, Axis axis) {
  return axis == Axis::kQueries ? sequence.queries : sequence.keys;
}

Visibility visibility_of(const Attention& a, const Sequence& x, const Pattern& pattern) {
  const auto diagonal = [&](__int128_t offset) {
    return static_cast<Index>(std::clamp<__int128_t>(x.shift + offset, -x.queries, x.keys));
  };
  return {.s = x.queries,
          .s_k = x.keys,
          .lowest = a.left < 0 ? -x.queries : diagonal(-a.left),
          .highest = a.right < 0 ? x.keys : diagonal(a.right),
          .sink_keys = std::clamp<Index>(a.sink_keys - a.origin.key, 0, x.keys),
          .origin = {a.origin.query, a.origin.key, std::max(a.origin.keys, x.keys)},
          .shift = x.shift + a.origin.key - a.origin.query,
          .chunk = a.chunk,
          .pattern = pattern};
}

// False if one of the rows was marked before.
bool mark(std::vector<std::uint8_t>& used, Index first, Index count) {
  const auto begin = used.begin() + first;
  const bool free = std::count(begin, begin + count, 1) == 0;
  std::fill_n(begin, count, 1);
  return free;
}

}  // namespace

Pattern pattern_of(const Attention& a, const Sequence& x, Index n, Index head) {
  Pattern own = a.pattern;
  if (pattern_bytes(a) == 0) own.rows = 0;
  const bool by_batch = own.kind == Pattern::Kind::kElements;
  const Index skipped = by_batch ? std::min(x.first_query, own.rows) : 0;
  own.rows -= skipped;
  if (own.rows == 0) return own;
  own.data += (by_batch ? x.batch : n) * own.batch_stride + head * own.head_stride +
              skipped * own.row_stride;
  own.batch_stride = 0;
  return own;
}

Layout::Layout(const Attention& attention) : a_(attention) {
  check_sizes(a_);
  group_ = a_.h_k > 0 ? a_.h / a_.h_k : 0;
  if (!a_.sequences.empty()) mark_rows();
  dropout_.kept_256ths = 256 - a_.drop_256ths;
  dropout_.rescale = 256.0 / dropout_.kept_256ths;
  dropout_.seed = a_.drop_seed;
  dropout_.offset = a_.drop_offset;
  dropout_.query_groups = 4 * tile_count(std::max(longest(Axis::kQueries), a_.max_queries), 16);
  dropout_.key_groups = 4 * tile_count(std::max(longest(Axis::kKeys), a_.max_keys), 16);
  if (has_lists()) sort_lists();
}

void Layout::sort_lists() {
  constexpr Index kRows = 16;
  const Lists& given = a_.lists;
  list_length_ = std::min(given.length, a_.s_k);
  list_sizes_.resize(a_.b * a_.h_k * a_.s);
  lists_.resize(list_sizes_.size() * list_length_);
  const std::vector<Strip> all = strips(Axis::kQueries, kRows);
  if (!all.empty() && given.data == nullptr) {
    throw std::invalid_argument("reference: the lists have entries but no data");
  }
  bool repeats = false;
#pragma omp parallel for reduction(|| : repeats) if (std::ssize(lists_) > kParallelElements)
  for (Index n = 0; n < std::ssize(all) * a_.h_k; ++n) {
    const auto [number, queries] = all[n / a_.h_k];
    const Sequence x = sequence(number);
    const Head first = head(Axis::kKeys, number, n % a_.h_k);
    std::vector<std::int32_t> keys;
    for (Index i = queries.begin; i < queries.end; ++i) {
      const std::int32_t* const entries = given.data + x.batch * given.batch_stride +
                                          n % a_.h_k * given.head_stride +
                                          (x.first_query + i) * given.row_stride;
      keys.clear();
      for (const Index entry : std::span(entries, given.length)) {
        const Index key = entry - a_.origin.key;
        if (key >= 0 && key < x.keys && (!groups_see_alike() || first.visibility.sees(i, key))) {
          keys.push_back(static_cast<std::int32_t>(key));
        }
      }
      std::ranges::sort(keys);
      repeats = repeats || std::ranges::adjacent_find(keys) != keys.end();
      if (repeats) break;
      std::ranges::copy(keys, lists_.begin() + list_row(first, i) * list_length_);
      list_sizes_[list_row(first, i)] = static_cast<std::int32_t>(keys.size());
    }
  }
  if (repeats) throw std::invalid_argument("reference: a list has a key twice");
}

Range Layout::first_run(const Head& head, Index query, Index first) const {
  if (!has_lists()) return head.visibility.first_run(query, {first, head.visibility.s_k});
  const std::span<const std::int32_t> keys = list(head, query);
  const auto key = std::find_if(std::ranges::lower_bound(keys, first), keys.end(),
                                [&](Index one) { return head.visibility.sees(query, one); });
  return key == keys.end() ? Range{} : Range{*key, Index{*key} + 1};
}

void Layout::mark_rows() {
  used_queries_.resize(a_.b * a_.s);
  used_keys_.resize(a_.b * a_.s_k);
  for (Index n = 0; n < sequence_count(); ++n) {
    const Sequence& x = a_.sequences[n];
    if (!mark(used_queries_, x.batch * a_.s + x.first_query, x.queries) ||
        !mark(used_keys_, x.batch * a_.s_k + x.first_key, x.keys)) {
      throw std::invalid_argument(fmt::format("reference: sequence {} overlaps an earlier one", n));
    }
  }
}

Index Layout::sequence_count() const {
  return a_.sequences.empty() ? a_.b : std::ssize(a_.sequences);
}

Sequence Layout::sequence(Index n) const {
  if (!a_.sequences.empty()) return a_.sequences[n];
  return {n, 0, a_.s, 0, a_.s_k, a_.shift, a_.alibi_shift};
}

Index Layout::longest(Axis axis) const {
  if (a_.sequences.empty()) return length_of(sequence(0), axis);
  Index most = 0;
  for (const Sequence& x : a_.sequences) most = std::max(most, length_of(x, axis));
  return most;
}

Head Layout::head(Axis axis, Index sequence, Index n) const {
  const Sequence x = this->sequence(sequence);
  const Index h = axis == Axis::kQueries ? n : n * group_;
  Head head;
  head.sequence = sequence;
  head.matrix = sequence * a_.h + h;
  head.query_head = x.batch * a_.h + h;
  head.kv_head = x.batch * a_.h_k + (axis == Axis::kQueries ? n / group_ : n);
  head.first_query = head.query_head * a_.s + x.first_query;
  head.first_key = head.kv_head * a_.s_k + x.first_key;
  head.visibility = visibility_of(a_, x, pattern_of(a_, x, sequence, h));
  head.alibi_shift = static_cast<double>(x.alibi_shift);
  if (!a_.slopes.empty()) head.slope = a_.slopes[head.matrix % std::ssize(a_.slopes)];
  if (h < std::ssize(a_.sinks)) head.sink = a_.sinks[h];
  return head;
}

Head Layout::member(const Head& first, Index member) const {
  if (member == 0) return first;
  return head(Axis::kQueries, first.sequence, first.query_head % a_.h + member);
}

std::vector<Head> Layout::members(Index sequence, Index kv_head, Range some) const {
  std::vector<Head> all;
  all.reserve(some.size());
  for (Index n = some.begin; n < some.end; ++n) {
    all.push_back(head(Axis::kQueries, sequence, kv_head * group_ + n));
  }
  return all;
}

std::vector<Strip> Layout::strips(Axis axis, Index length) const {
  std::vector<Strip> all;
  if (heads(axis) == 0 || longest(axis) == 0) return all;
  for (Index n = 0; n < sequence_count(); ++n) {
    const Range whole = {0, length_of(sequence(n), axis)};
    for (Index first = 0; first < whole.end; first += length) {
      all.push_back({n, whole.piece(first, length)});
    }
  }
  std::ranges::stable_sort(all, {}, [](const Strip& strip) { return strip.range.begin; });
  return all;
}

const std::uint8_t* Layout::used_rows(Axis axis) const {
  if (a_.sequences.empty()) return nullptr;
  return (axis == Axis::kQueries ? used_queries_ : used_keys_).data();
}

}  // namespace fmha::reference
