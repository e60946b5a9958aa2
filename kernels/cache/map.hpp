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
  uint32_t last_entry = 0;
  bool paged = false;
  bool has_slots = false;

  Layout() = default;

  Layout(const fmha_problem& problem, const fmha_buffers& buffers)
      : table(problem.page_rows > 0 ? buffers.block_table : nullptr),
        index(problem.indexed != 0 ? buffers.cache_index : nullptr),
        table_stride(problem.page_rows > 0 ? problem.table_stride : 0),
        page_rows(static_cast<int>(larger<int64_t>(problem.page_rows, 1))),
        last_entry(static_cast<uint32_t>(problem.cache_entries - 1)),
        paged(problem.page_rows > 0),
        has_slots(problem.cache_entries > 0) {}

  // A length that is too long reaches a part of the table that may hold anything.
  FMHA_HOST_DEVICE uint32_t within(int entry) const {
    return smaller(static_cast<uint32_t>(entry), last_entry);
  }

  FMHA_HOST_DEVICE bool has(int entry) const { return static_cast<uint32_t>(entry) <= last_entry; }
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

  // Only for a key that the sequence has. The entry may lie outside the cache: see Layout::within.
  FMHA_HOST_DEVICE Spot operator[](int key) const {
    return layout_.paged ? in_pages(key) : in_one_run(key);
  }

  // The same for every `step`th key from `first` on. Those from `keys` on must not be read.
  template <int Count>
  FMHA_HOST_DEVICE void look_up(Spot (&spots)[Count], int first, int step, int keys) const {
    if (layout_.paged) {
      FMHA_UNROLL
      for (int i = 0; i < Count; ++i) spots[i] = in_pages(smaller(first + i * step, keys - 1));
    } else {
      FMHA_UNROLL
      for (int i = 0; i < Count; ++i) spots[i] = in_one_run(first + i * step);
    }
  }

 private:
  FMHA_HOST_DEVICE Spot in_one_run(int key) const { return {first_.entry, first_.row + key}; }

  FMHA_HOST_DEVICE Spot in_pages(int key) const {
    return {pages_[key / layout_.page_rows], key % layout_.page_rows};
  }

  const Layout& layout_;
  Spot first_;
  const int32_t* pages_;
};

}  // namespace fmha::kernels::cache
