// Which key stands at each place along a tile's columns, and what that makes of its scores.
#pragma once

#include "decode/job.cuh"
#include "portable/scoring.cuh"
#include "variant/key_lists.hpp"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// The sequence's keys in their order, or under `topk` those in the list of the tile's query.
class TileKeys {
 public:
  static constexpr int kNone = kMaxLength;

  FMHA_DEVICE TileKeys(const KeyLists& lists, const DecodeJob& job)
      : list_(lists.of(job.sequence.view(), job.sequence.band, job.kv_head,
                       job.first_row / job.group)),
        keys_(job.sequence.band.columns) {}

  FMHA_DEVICE int operator[](int place) const {
    return list_.count == 0 ? unlisted(place) : listed(list_.entry(place));
  }

  // The same in two steps, as KeyList has them.
  FMHA_DEVICE int entry(int place) const { return list_.count == 0 ? place : list_.entry(place); }
  FMHA_DEVICE int key_of(int entry) const {
    return list_.count == 0 ? unlisted(entry) : listed(entry);
  }

 private:
  FMHA_DEVICE int unlisted(int place) const { return place < keys_ ? place : kNone; }

  FMHA_DEVICE int listed(int entry) const {
    const int key = list_.key_of(entry);
    return key == KeyList::kNoKey ? kNone : key;
  }

  KeyList list_;
  int keys_;
};

// How far right of a lane's first column its `own`th lies.
FMHA_DEVICE constexpr int past_first_column(int own) { return own / kRun * 4 * kRun + own % kRun; }

// Of a warp's scores from the tile's `row` on. key_at(column) counts within those scores.
template <int Keys, class KeyAt>
FMHA_DEVICE ListedCoordinates<Keys> coordinates_of(const DecodeJob& job, int row, KeyAt key_at) {
  ListedCoordinates<Keys> where{job.sequence.view(), {}, {}};
  FMHA_UNROLL
  for (int half = 0; half < kHalves; ++half) {
    const int own = row + lane_row() + 8 * half;
    const PackedRow at = job.row(own);
    where.rows[half] = {at.head, own < job.rows ? at.query : job.sequence.band.rows, 0};
  }
  FMHA_UNROLL
  for (int own = 0; own < Keys / 4; ++own)
    where.keys[own] = key_at(lane_column() + past_first_column(own));
  return where;
}

template <int Keys>
FMHA_DEVICE void hide_by_mask(const Params& params, Accumulator<Keys>& scores, const Band& band,
                              const ListedCoordinates<Keys>& where) {
  if (params.has_pattern) {
    hide(scores, visible_under(params.pattern, band, where), -kInfinity);
  } else {
    hide(scores, band, where, -kInfinity);
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
