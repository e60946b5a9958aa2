// Makes a schedule's table from lengths in device memory. A thread takes one sequence at a time.
#pragma once

#include "schedule/balance.hpp"
#include "schedule/params.hpp"
#include "target/fp8.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

class TableMaker {
  static constexpr int kThreads = schedule::kTableThreads;
  static constexpr int kWarps = kThreads / kLanes;
  using Keys = Vector<uint32_t, 4>;
  using Words = Vector<uint32_t, 8>;

  struct Shared {
    Keys keys[kThreads / 4];  // to sort by
    Words of_warps[2][kWarps];
    schedule::Sequence sorted[kThreads];
  };

  struct Sums {
    Words before;
    Words total;
  };

 public:
  static constexpr int kSharedBytes = sizeof(Shared);

  static FMHA_DEVICE void run(const schedule::TableParams& params) {
    let_next_kernel_start();
    TableMaker maker(params);
    FMHA_ROLLED
    for (int first = 0; first < params.lengths.count; first += kThreads) maker.take(first);
    if (thread_index() == 0) *maker.table_.totals = maker.totals_;
    wait_for_earlier_kernel();  // so that the next one, by waiting for this, waits for both
  }

 private:
  FMHA_DEVICE explicit TableMaker(const schedule::TableParams& params)
      : params_(params),
        table_(params.tables[block_index()]),
        shared_(shared_at<Shared>(shared_base())),
        own_(static_cast<int>(thread_index())) {}

  FMHA_DEVICE void take(int first) {
    const schedule::Tiling& tiling = table_.tiling;
    const int count = smaller(params_.lengths.count - first, kThreads);
    schedule::Segment segment{};
    const bool exists = own_ < count;
    segment.sequence =
        longest_first(exists ? params_.lengths.at(first + own_) : schedule::Sequence{}, count);

    auto profile = schedule::Profile::of<3>(tiling, segment.sequence.band);
    const auto tiles = static_cast<float>(profile.tiles * tiling.heads);
    const float mean = profile.tiles > 0 ? profile.mean_cost(tiling.costs) : 0;
    const Band& band = segment.sequence.band;
    const Sums sums = scan<5>(
        {{float_bits(tiles * mean), float_bits(tiles), float_bits(mean),
          static_cast<uint32_t>(band.rows), static_cast<uint32_t>(band.columns)}},
        [](int i, uint32_t a, uint32_t b) {
          return i < 2 ? float_bits(real(a) + real(b)) : (i == 2 ? larger(a, b) : add_rows(a, b));
        });
    if (!admit(segment.sequence, sums, exists)) profile = {};
    schedule::Balancer(tiling, profile, tiling.heads,
                       {real(sums.before[0]), real(sums.total[0]), real(sums.before[1]),
                        real(sums.total[1]), real(sums.total[2])})
        .arrange(segment, tiling.team);
    place(segment, first + own_);
    if (exists) table_.segments[first + own_] = segment;
  }

  static FMHA_DEVICE float real(uint32_t bits) { return __builtin_bit_cast(float, bits); }

  // Overlapping sequences could have more rows together than the workspace has room for. From the
  // first that does, all are empty.
  FMHA_DEVICE bool admit(schedule::Sequence& sequence, const Sums& sums, bool exists) {
    const schedule::Lengths& lengths = params_.lengths;
    const uint32_t first_query = add_rows(queries_, sums.before[3]);
    const uint32_t first_key = add_rows(keys_, sums.before[4]);
    const bool fits =
        static_cast<int>(add_rows(first_query, sequence.band.rows)) <= lengths.queries.room &&
        static_cast<int>(add_rows(first_key, sequence.band.columns)) <= lengths.keys.room;
    if (!fits) sequence.band = {};
    queries_ = add_rows(queries_, sums.total[3]);
    keys_ = add_rows(keys_, sums.total[4]);
    if (exists && params_.key_starts != nullptr && block_index() == 0) {
      params_.key_starts[sequence.index] = static_cast<int>(first_key);
      params_.key_counts[sequence.index] = sequence.band.columns;
    }
    return fits;
  }

  static FMHA_DEVICE uint32_t add_rows(uint32_t a, uint32_t b) {
    return smaller<uint32_t>(a + b, schedule::Side::kUnlimited);
  }

  // Ties keep their order, so the table, and with it every result, is the same on each run.
  FMHA_DEVICE schedule::Sequence longest_first(const schedule::Sequence& sequence,
                                               int count) const {
    const auto size = static_cast<float>(sequence.band.rows) * params_.row_weight +
                      static_cast<float>(sequence.band.columns);
    const uint32_t key = (float_bits(size) & ~(kThreads - 1U)) | (kThreads - 1U - own_);
    shared_.keys[own_ / 4][own_ % 4] = key;
    sync_block();
    if (own_ < count) {
      int rank = 0;
      for (int four = 0; 4 * four < count; ++four) {
        const Keys others = shared_.keys[four];
        FMHA_UNROLL
        for (int i = 0; i < 4; ++i) rank += others[i] > key ? 1 : 0;
      }
      shared_.sorted[rank] = sequence;
    }
    sync_block();
    return own_ < count ? shared_.sorted[own_] : sequence;
  }

  // Sets the offsets and the owners. Segments for whose partial results there is no room go without
  // splits.
  FMHA_DEVICE void place(schedule::Segment& segment, int index) {
    const schedule::Tiling& tiling = table_.tiling;
    const auto most_partials = static_cast<uint32_t>(tiling.most_partials - totals_.partials);
    Sums sums;
    int entries = 0;
    FMHA_ROLLED
    while (true) {
      const auto partials = static_cast<uint32_t>(segment.splits.partials());
      entries = segment.tiles + ceil_div(segment.splits.later(), tiling.heads);
      sums = scan<4>({{static_cast<uint32_t>(entries), static_cast<uint32_t>(segment.tiles),
                       partials, static_cast<uint32_t>(segment.span)}},
                     [](int i, uint32_t a, uint32_t b) { return i == 3 ? larger(a, b) : a + b; });
      if (sums.total[2] <= most_partials) break;
      if (sums.before[2] + partials > most_partials) segment.splits = {};
    }
    segment.first = totals_.positions + static_cast<int>(sums.before[0]) * tiling.heads;
    segment.first_tile = totals_.tiles + static_cast<int>(sums.before[1]);
    segment.first_partial = totals_.partials + static_cast<int>(sums.before[2]);
    int* owners = table_.owners + entries_ + sums.before[0];
    for (int entry = 0; entry < entries; ++entry) owners[entry] = index;
    entries_ += static_cast<int>(sums.total[0]);
    totals_ = {entries_ * tiling.heads, totals_.tiles + static_cast<int>(sums.total[1]),
               totals_.partials + static_cast<int>(sums.total[2]),
               larger(totals_.span, static_cast<int>(sums.total[3]))};
  }

  // Over the block's threads, of the first `Count` words, each by add(word, a, b).
  template <int Count, class Add>
  FMHA_DEVICE Sums scan(Words own, Add add) {
    Sums sums{{}, own};
    FMHA_UNROLL
    for (int lanes = 1; lanes < kLanes; lanes *= 2) {
      FMHA_UNROLL
      for (int i = 0; i < Count; ++i) {
        const uint32_t other = float_bits(shuffle_xor(real(sums.total[i]), lanes));
        if ((own_ & lanes) != 0) sums.before[i] = add(i, sums.before[i], other);
        sums.total[i] = add(i, sums.total[i], other);
      }
    }
    if (params_.threads == kLanes) return sums;
    Words* of_warps = shared_.of_warps[scans_++ % 2];
    if (own_ % kLanes == 0) of_warps[own_ / kLanes] = sums.total;
    sync_block();
    sums.total = {};
    for (int warp = 0; warp * kLanes < smaller(params_.lengths.count, kThreads); ++warp) {
      const Words other = of_warps[warp];
      FMHA_UNROLL
      for (int i = 0; i < Count; ++i) {
        if (warp < own_ / kLanes) sums.before[i] = add(i, sums.before[i], other[i]);
        sums.total[i] = add(i, sums.total[i], other[i]);
      }
    }
    return sums;
  }

  const schedule::TableParams& params_;
  const schedule::Table& table_;
  Shared& shared_;
  int own_;
  int scans_ = 0;

  // Of the sequences taken so far.
  uint32_t queries_ = 0;
  uint32_t keys_ = 0;
  int entries_ = 0;
  schedule::Totals totals_{};
};

FMHA_DEVICE void store_words(const schedule::StoreParams& params) {
  for (int i = static_cast<int>(thread_index()); i < params.count; i += schedule::kTableThreads) {
    params.target[i] = params.words[i];
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
