// The lists of keys of `topk`.
#pragma once

#include "variant/pattern.hpp"

namespace fmha::kernels {

// One query's, which the query heads of a KV head share.
struct KeyList {
  static constexpr int kNoKey = -1;

  const int32_t* entries;
  int count;
  Range visible;  // under the band, and so within the sequence

  // kNoKey past the list's end, and for an entry that is to be skipped.
  FMHA_HOST_DEVICE int operator[](int place) const { return key_of(entry(place)); }

  // The same in two steps, of which only the second waits for memory.
  FMHA_HOST_DEVICE int entry(int place) const { return place < count ? entries[place] : kNoKey; }
  FMHA_HOST_DEVICE int key_of(int entry) const { return visible.contains(entry) ? entry : kNoKey; }
};

struct KeyLists {
  const int32_t* indices = nullptr;
  int64_t batch = 0, head = 0, row = 0;
  int count = 0;  // of each list's entries; 0 where there are no lists

  KeyLists() = default;

  KeyLists(const fmha_problem& p, const fmha_buffers& buffers)
      : indices(buffers.indices),
        batch(p.indices.batch),
        head(p.indices.head),
        row(p.indices.row),
        count(static_cast<int>(p.topk)) {}

  FMHA_HOST_DEVICE KeyList of(const SequenceView& sequence, const Band& band, int kv_head,
                              int query) const {
    return {
        indices + sequence.batch * batch + kv_head * head + (sequence.first_query + query) * row,
        count,
        {band.first_column(query), band.end_column(query)}};
  }
};

}  // namespace fmha::kernels
