// Where a sequence's keys lie in K and V: in its own batch entry, in a slot, or in pages.
#pragma once

#include <cstdint>

#include "common/divisor.hpp"
#include "fmha/backend.h"

namespace fmha::kernels::cache {

struct Layout {
  const int32_t* table = nullptr;  // null without pages
  const int32_t* index = nullptr;  // null where sequence n has slot n
  int64_t table_stride = 0;
  Divisor page_rows;
  bool paged = false;
  bool has_slots = false;
  bool indexed = false;

  Layout() = default;

  explicit Layout(const fmha_problem& problem)
      : table_stride(problem.page_rows > 0 ? problem.table_stride : 0),
        page_rows(static_cast<int>(larger<int64_t>(problem.page_rows, 1))),
        paged(problem.page_rows > 0),
        has_slots(problem.cache_entries > 0),
        indexed(problem.indexed != 0) {}

  void bind(const fmha_buffers& buffers) {
    table = paged ? buffers.block_table : nullptr;
    index = indexed ? buffers.cache_index : nullptr;
  }
};

struct Spot {
  int entry;  // along the batch axis
  int row;
};

class KeyMap {
 public:
  // `own` is the sequence's first key where there are no slots.
  FMHA_HOST_DEVICE KeyMap(const Layout& layout, int sequence, Spot own)
      : layout_(layout), first_(own) {
    if (layout.has_slots) first_ = {layout.index != nullptr ? layout.index[sequence] : sequence, 0};
    pages_ = layout.table + first_.entry * layout.table_stride;
  }

  // Only for a key that the sequence has.
  FMHA_HOST_DEVICE Spot operator[](int key) const {
    return layout_.paged ? in_pages(key) : in_one_run(key);
  }

  FMHA_HOST_DEVICE Spot in_one_run(int key) const { return {first_.entry, first_.row + key}; }

  FMHA_HOST_DEVICE Spot in_pages(int key) const {
    return {pages_[key / layout_.page_rows], key % layout_.page_rows};
  }

 private:
  const Layout& layout_;
  Spot first_;
  const int32_t* pages_;
};

}  // namespace fmha::kernels::cache
