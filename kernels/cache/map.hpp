// Where a sequence's keys lie in K and V: in its own batch entry, in a slot, or in pages.
#pragma once

#include <cstdint>

#include "common/portability.hpp"
#include "fmha/backend.h"

namespace fmha::kernels::cache {

struct Layout {
  const int32_t* table = nullptr;  // null without pages
  const int32_t* index = nullptr;  // null where sequence n has slot n
  int64_t table_stride = 0;
  uint32_t page_rows = 0;
  bool has_slots = false;
  bool indexed = false;

  Layout() = default;

  explicit Layout(const fmha_problem& problem)
      : table_stride(problem.table_stride),
        page_rows(static_cast<uint32_t>(problem.page_rows)),
        has_slots(problem.cache_entries > 0),
        indexed(problem.indexed != 0) {}

  void bind(const fmha_buffers& buffers) {
    table = has_slots && page_rows > 0 ? buffers.block_table : nullptr;
    index = has_slots && indexed ? buffers.cache_index : nullptr;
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
      : first_(own), page_rows_(layout.page_rows) {
    if (layout.has_slots) first_ = {layout.index != nullptr ? layout.index[sequence] : sequence, 0};
    if (layout.table != nullptr) pages_ = layout.table + first_.entry * layout.table_stride;
  }

  // Only for a key that the sequence has.
  FMHA_HOST_DEVICE Spot operator[](uint32_t key) const {
    if (pages_ == nullptr) return {first_.entry, first_.row + static_cast<int>(key)};
    return {pages_[key / page_rows_], static_cast<int>(key % page_rows_)};
  }

 private:
  Spot first_;
  uint32_t page_rows_;
  const int32_t* pages_ = nullptr;
};

}  // namespace fmha::kernels::cache
