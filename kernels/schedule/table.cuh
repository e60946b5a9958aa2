// Makes a schedule's table from lengths in device memory. A thread takes one sequence at a time.
#pragma once

#include "schedule/balance.hpp"
#include "schedule/params.hpp"
#include "target/narrow.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

class TableMaker {
  static constexpr int kThreads = schedule::kTableThreads;
  static constexpr int kWarps = kThreads / kLanes;
  using Words = Vector<uint32_t, 4>;

  struct Shared {
    Words keys[kThreads / 4];  // to sort by; later each segment's first entry of `owners`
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
    segment.sequence = longest_first(admit(first + own_), count);

    const auto profile = schedule::Profile::of<3>(tiling, segment.sequence.band);
    const auto tiles = static_cast<float>(profile.tiles * tiling.heads);
    const Sums load =
        scan<2>({{float_bits(tiles * profile.mean_cost(tiling.costs)), float_bits(tiles)}},
                [](int /*i*/, uint32_t a, uint32_t b) { return float_bits(real(a) + real(b)); });
    schedule::Balancer(
        tiling, profile, tiling.heads,
        {real(load.before[0]), real(load.total[0]), real(load.before[1]), real(load.total[1])})
        .arrange(segment, tiling.team);
    place(segment);
    if (own_ < count) table_.segments[first + own_] = segment;
    list_owners(first, count);
  }

  static FMHA_DEVICE float real(uint32_t bits) { return __builtin_bit_cast(float, bits); }

  // Overlapping sequences could have more rows together than the workspace has room for. From the
  // first that does, all are empty.
  FMHA_DEVICE schedule::Sequence admit(int index) {
    const schedule::Lengths& lengths = params_.lengths;
    const bool exists = index < lengths.count;
    schedule::Sequence sequence = exists ? lengths.at(index) : schedule::Sequence{};
    const auto add = [](int /*i*/, uint32_t a, uint32_t b) {
      return smaller<uint32_t>(a + b, schedule::Side::kUnlimited);
    };
    const Words own{
        {static_cast<uint32_t>(sequence.band.rows), static_cast<uint32_t>(sequence.band.columns)}};
    const Sums rows = scan<2>(own, add);
    const uint32_t first_key = add(0, keys_, rows.before[1]);
    if (add(0, add(0, queries_, rows.before[0]), own[0]) >
            static_cast<uint32_t>(lengths.queries.room) ||
        add(0, first_key, own[1]) > static_cast<uint32_t>(lengths.keys.room)) {
      sequence.band = {};
    }
    queries_ = add(0, queries_, rows.total[0]);
    keys_ = add(0, keys_, rows.total[1]);
    if (exists && params_.key_starts != nullptr && block_index() == 0) {
      params_.key_starts[index] = static_cast<int>(first_key);
      params_.key_counts[index] = sequence.band.columns;
    }
    return sequence;
  }

  // Ties keep their order, so the table, and with it every result, is the same on each run.
  FMHA_DEVICE schedule::Sequence longest_first(const schedule::Sequence& sequence,
                                               int count) const {
    const auto size = static_cast<float>(sequence.band.rows + sequence.band.columns);
    const uint32_t key = (float_bits(size) & ~(kThreads - 1U)) | (kThreads - 1U - own_);
    shared_.keys[own_ / 4][own_ % 4] = key;
    sync_block();
    if (own_ < count) {
      int rank = 0;
      for (int four = 0; 4 * four < count; ++four) {
        const Words others = shared_.keys[four];
        FMHA_UNROLL
        for (int i = 0; i < 4; ++i) rank += others[i] > key ? 1 : 0;
      }
      shared_.sorted[rank] = sequence;
    }
    sync_block();
    return own_ < count ? shared_.sorted[own_] : sequence;
  }

  // Sets the offsets. Segments for whose partial results there is no room go without splits.
  FMHA_DEVICE void place(schedule::Segment& segment) {
    const schedule::Tiling& tiling = table_.tiling;
    const auto most_partials = static_cast<uint32_t>(tiling.most_partials - totals_.partials);
    Sums sums;
    FMHA_ROLLED
    while (true) {
      const auto partials = static_cast<uint32_t>(segment.splits.partials());
      const int entries = segment.tiles + ceil_div(segment.splits.later(), tiling.heads);
      sums = scan<4>({{static_cast<uint32_t>(entries), static_cast<uint32_t>(segment.tiles),
                       partials, static_cast<uint32_t>(segment.span)}},
                     [](int i, uint32_t a, uint32_t b) { return i == 3 ? larger(a, b) : a + b; });
      if (sums.total[2] <= most_partials) break;
      if (sums.before[2] + partials > most_partials) segment.splits = {};
    }
    segment.first = totals_.positions + static_cast<int>(sums.before[0]) * tiling.heads;
    segment.first_tile = totals_.tiles + static_cast<int>(sums.before[1]);
    segment.first_partial = totals_.partials + static_cast<int>(sums.before[2]);
    shared_.keys[own_ / 4][own_ % 4] = entries_ + sums.before[0];
    entries_ += static_cast<int>(sums.total[0]);
    totals_ = {entries_ * tiling.heads, totals_.tiles + static_cast<int>(sums.total[1]),
               totals_.partials + static_cast<int>(sums.total[2]),
               larger(totals_.span, static_cast<int>(sums.total[3]))};
  }

  // An entry belongs to the last segment that starts at or before it.
  FMHA_DEVICE void list_owners(int first, int count) const {
    sync_block();
    const auto start_of = [&](int segment) {
      return static_cast<int>(shared_.keys[segment / 4][segment % 4]);
    };
    FMHA_ROLLED
    for (int entry = start_of(0) + own_; entry < entries_; entry += kThreads) {
      int low = 0;
      FMHA_ROLLED
      for (int high = count; high - low > 1;) {
        const int middle = (low + high) / 2;
        (start_of(middle) <= entry ? low : high) = middle;
      }
      table_.owners[entry] = first + low;
    }
  }

  // Over the block's threads, of the first `Count` words, each by add(word, a, b).
  template <int Count, class Add>
  FMHA_DEVICE Sums scan(Words own, Add add) {
    Sums sums{{}, own};
    FMHA_ROLLED
    for (int lanes = 1; lanes < kLanes; lanes *= 2) {
      FMHA_UNROLL
      for (int i = 0; i < Count; ++i) {
        const uint32_t other = float_bits(shuffle_xor(real(sums.total[i]), lanes));
        if ((own_ & lanes) != 0) sums.before[i] = add(i, sums.before[i], other);
        sums.total[i] = add(i, sums.total[i], other);
      }
    }
    Words* of_warps = shared_.of_warps[scans_++ % 2];
    if (own_ % kLanes == 0) of_warps[own_ / kLanes] = sums.total;
    sync_block();
    sums.total = {};
    FMHA_ROLLED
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
