// Where a problem's sequences lie, and the mask, lists, sink, slope and dropout of each of their
// heads.
#pragma once

#include <span>
#include <vector>

#include "reference/dropout.hpp"

namespace fmha::reference {

// Below this many elements, waking the other threads costs more than it saves.
inline constexpr Index kParallelElements = 1 << 16;

enum class Axis { kQueries, kKeys };

// Some queries or keys, counted within their sequence.
struct Strip {
  Index sequence = 0;
  Range range;
};

class Layout {
 public:
  // Throws std::invalid_argument. Reads no tensor but the lists and the mask, and keeps
  // a reference to `attention`.
  explicit Layout(const Attention& attention);

  Index sequence_count() const;
  Sequence sequence(Index n) const;
  Index longest(Axis axis) const;

  // Query heads, or KV heads, in one batch entry.
  Index heads(Axis axis) const { return axis == Axis::kQueries ? a_.h : a_.h_k; }
  Index group() const { return group_; }

  // Query head `n` of a sequence, or the first that reads KV head `n`.
  Head head(Axis axis, Index sequence, Index n) const;
  // Query head `member` of the group that `first` begins.
  Head member(const Head& first, Index member) const;
  // Some query heads of the group of a sequence's KV head.
  std::vector<Head> members(Index sequence, Index kv_head, Range some) const;

  // Every sequence cut into pieces of at most `length`: all the first pieces, then the second...
  std::vector<Strip> strips(Axis axis, Index length) const;

  // For each row of each batch entry, whether it lies in a sequence. Null where all do.
  const std::uint8_t* used_rows(Axis axis) const;

  const Dropout& dropout() const { return dropout_; }

  // Whether the query heads of a group all see the same keys.
  bool groups_see_alike() const { return a_.pattern.head_stride == 0; }

  bool has_lists() const { return a_.lists.length > 0; }
  Index list_length() const { return list_length_; }  // the most that `list` can have

  // Ascending, and within the sequence. Where groups see alike, the mask hides none of them.
  std::span<const std::int32_t> list(const Head& head, Index query) const {
    const Index row = list_row(head, query);
    return std::span(lists_).subspan(row * list_length_, list_sizes_[row]);
  }

  // As Visibility's, but of all the sequence's keys, or those from `first` on, and under the lists.
  Range first_run(const Head& head, Index query, Index first) const;
  template <class Visit>
  void for_each_run(const Head& head, Index query, Visit visit) const {
    if (!has_lists()) return head.visibility.for_each_run(query, {0, head.visibility.s_k}, visit);
    for (const Index key : list(head, query)) {
      if (groups_see_alike() || head.visibility.sees(query, key)) visit(Range{key, key + 1});
    }
  }

 private:
  void mark_rows();
  void sort_lists();
  Index list_row(const Head& head, Index query) const {
    return head.query_row(query) - (head.query_head - head.kv_head) * a_.s;
  }

  const Attention& a_;
  Index group_ = 0;
  std::vector<std::uint8_t> used_queries_, used_keys_;
  Dropout dropout_;
  Index list_length_ = 0;
  std::vector<std::int32_t> lists_, list_sizes_;  // by batch entry, KV head and query
};

}  // namespace fmha::reference
