// From a ticket to the work that it stands for. docs/internals/scheduling.md explains the tickets,
// the gates and the rings.
#pragma once

#include "hopper/work.hpp"
#include "target/target.cuh"

namespace fmha::kernels::hopper {

// Lives in shared memory, since its warp has 24 registers. All lanes of that warp call each method.
template <Design Kind>
class WorkSource {
  static constexpr bool kBackward = Kind == Design::kOnePass || Kind == Design::kTwoPass;
  using Words = Vector<int, 4>;
  static constexpr int kSchedules = Kind == Design::kForward ? 1 : 2;

 public:
  // Some positions of one schedule.
  struct Run {
    int next;
    int end;
  };
  static constexpr int kRuns = Kind == Design::kOnePass ? 3 : 1;

  // For one thread, before the block's first barrier.
  FMHA_DEVICE void init(const WorkList& list) {
    FMHA_UNROLL
    for (int i = 0; i < kSchedules; ++i) {
      segments_[i] = list.schedules[i].uniform;
      totals_[i] = list.schedules[i].uniform_totals;
    }
  }

  // Gives the count of tickets.
  FMHA_DEVICE int start(const WorkList& list) {
    if (__builtin_expect(list.has_table(), 0)) {
      wait_for_earlier_kernel();
      if (lane_index() < kSchedules) totals_[lane_index()] = *list.schedules[lane_index()].totals;
      sync_warp();
    }
    const int tiles = totals_[kMain].positions;
    if constexpr (Kind == Design::kTwoPass) return totals_[kSide].positions + tiles;
    if constexpr (Kind == Design::kOnePass) {
      return smaller(lead(list), side_count()) + tiles + side_count() -
             trailing(list, side_count());
    }
    return tiles;
  }

  // In the one-pass backward a ticket stands for some preprocessing, some postprocessing and a
  // tile, in that order. The first two keep a fixed distance from the tile's own rows.
  FMHA_DEVICE void open(const WorkList& list, int ticket) {
    if constexpr (Kind != Design::kOnePass) {
      runs[0] = {ticket, ticket + 1};
    } else {
      runs[0] = runs[1] = runs[2] = {0, 0};
      sync_warp();
      const int position = ticket - smaller(lead(list), side_count());
      if (position < 0) {
        runs[0] = {ticket, ticket + 1};
      } else if (position >= totals_[kMain].positions) {
        const int own = trailing(list, side_count()) + position - totals_[kMain].positions;
        runs[1] = {own, own + 1};
      } else {
        fetch(list, kMain, position);
        const Run own = rows_beside(list, position);
        runs[0] = {own.next + lead(list), smaller(own.end + lead(list), side_count())};
        runs[1] = {trailing(list, own.next), trailing(list, own.end)};
        runs[2] = {position, position + 1};
      }
    }
  }

  // False where the position is padding.
  FMHA_DEVICE bool describe(const WorkList& list, int run, int position, Work& work) {
    sync_warp();  // some fields are written twice, so no lane may lag
    Job job = Job::kQueries;
    if constexpr (Kind == Design::kOnePass) {
      job = run == 0 ? Job::kPreprocess : (run == 1 ? Job::kPostprocess : Job::kKeys);
    } else if (Kind == Design::kTwoPass && position >= totals_[kSide].positions) {
      job = Job::kKeys;
      position -= totals_[kSide].positions;
    }
    const int which = kBackward && job != Job::kKeys ? kSide : kMain;
    fetch(list, which, position);
    work.job = job;
    if (!place(list, which, position, work)) return false;
    forget_registers();
    if constexpr (Kind == Design::kFp8Forward) link_strips(list, work);
    if constexpr (kBackward) link_records(list, work);
    return true;
  }

  Run runs[kRuns];

  // Of the work that was described last.
  Gate gate;
  Gate reuse;  // opens when its place in a ring is free

 private:
  static FMHA_DEVICE void forget_registers() { asm volatile("" ::: "memory"); }

  FMHA_DEVICE int side_count() const { return totals_[kSide].positions; }
  FMHA_DEVICE int lead(const WorkList& list) const { return list.lead + totals_[kMain].span; }

  // How much postprocessing is due by the tile that lies beside this position.
  FMHA_DEVICE int trailing(const WorkList& list, int position) const {
    const int lag = list.lag + (list.has_table() ? totals_[kMain].span : 0);
    return smaller(larger(position - lag, 0), list.held_from);
  }

  // A gate's preprocessing is shared out among its tiles, as if those came in order.
  FMHA_DEVICE Run rows_beside(const WorkList& list, int position) const {
    const schedule::Segment& own = segments_[kMain];
    const unsigned tiles = own.tiles;
    const unsigned of_gate = segments_[kSide].tiles * list.swept.value();
    const unsigned within = smaller(position - own.first, own.whole());
    const unsigned gate = within / tiles;
    const unsigned each = (of_gate + tiles - 1) / tiles;
    const unsigned before = smaller((within - gate * tiles) * each, of_gate);
    const int first = segments_[kSide].first + static_cast<int>(gate * of_gate + before);
    const bool is_whole = static_cast<int>(within) < own.whole();
    return {first, first + static_cast<int>(is_whole ? smaller(each, of_gate - before) : 0)};
  }

  // Brings in the segments of the position's sequence, unless they are here.
  FMHA_DEVICE void fetch(const WorkList& list, int which, int position) {
    constexpr int kPieces = sizeof(schedule::Segment) / sizeof(Words);
    if (__builtin_expect(!list.has_table(), 1)) return;
    const schedule::Segment& known = segments_[which];
    if (static_cast<unsigned>(position - known.first) < static_cast<unsigned>(known.whole()))
      return;
    const int owner = list.schedules[which].owner(position);
    const int lane = afresh(lane_index());
    sync_warp();
    if (lane < kSchedules * kPieces) {
      const bool is_main = lane < kPieces;
      const schedule::Segment* table =
          is_main ? list.schedules[kMain].segments : list.schedules[kSide].segments;
      reinterpret_cast<Words*>(segments_)[lane] =
          reinterpret_cast<const Words*>(table + owner)[is_main ? lane : lane - kPieces];
    }
    sync_warp();
  }

  // All that follows from the tile alone.
  FMHA_DEVICE bool place(const WorkList& list, int which, int position, Work& work) const {
    const schedule::Schedule& own = list.schedules[which];
    const schedule::Segment& segment = segments_[which];
    const schedule::WorkTile tile = own.locate(segment, position);
    const bool over_keys = kBackward && which == kMain;
    work.sequence = segment.sequence.index + tile.member;
    work.batch = segment.sequence.batch + tile.member;
    work.head = tile.head * (over_keys ? list.swept.value() : 1);
    work.kv_head = work.head / list.group;
    work.start = tile.tile * own.tiling.size;
    work.part = tile.split;
    work.partial = tile.partial + (Kind == Design::kTwoPass && over_keys ? list.side_partials : 0);
    forget_registers();

    const Blocks blocks = own.tiling.blocks(segment.sequence.band, tile.tile);
    const schedule::StepRange steps(tile, segment.splits, blocks.count() * own.tiling.repeats);
    if (tile.split >= steps.splits) return false;
    work.steps = steps.count;
    work.parts = steps.splits;
    work.block = over_keys ? blocks.end - 1 - steps.first / list.swept : blocks.first + steps.first;
    if constexpr (kBackward) work.skipped = over_keys ? steps.first % list.swept : 0;
    if constexpr (kSchedules > 1) {
      work.weight = static_cast<int16_t>(
          tile.split == 0 ? kTileWeight - kSplitWeight * (steps.splits - 1) : kSplitWeight);
      work.far = 0;
    }
    forget_registers();

    const schedule::Sequence& sequence = segment.sequence;
    const auto span = [&](int first, int count) {
      return list.has_table() ? Span{first, first + count, kRaggedRows - count} : Span{};
    };
    work.band = sequence.band;
    work.queries = span(sequence.first_query, sequence.band.rows);
    work.keys = span(sequence.first_key, sequence.band.columns);
    return true;
  }

  // Of a head's first tile, among those of all heads and sequences.
  FMHA_DEVICE int first_tile(int which, const Work& work, int heads, int head) const {
    const schedule::Segment& segment = segments_[which];
    const int member = work.sequence - segment.sequence.index;
    return segment.first_tile * heads + (member * heads + head) * segment.tiles;
  }

  // A tile of queries waits for the copy of its KV head's V.
  FMHA_DEVICE void link_strips(const WorkList& list, Work& work) {
    const schedule::Tiling& strips = list.schedules[kSide].tiling;
    work.record = first_tile(kSide, work, strips.heads, work.kv_head) * (strips.size / kSlabKeys) -
                  strips.seen_keys(work.band).first * (strips.block.value() / kSlabKeys);
    gate = strip_gate(list, work.sequence, work.kv_head, segments_[kSide].tiles,
                      segments_[kMain].tiles);
    work.gate = gate.index;
  }

  FMHA_DEVICE void link_records(const WorkList& list, Work& work) {
    const schedule::Tiling& side = list.schedules[kSide].tiling;
    const int record_rows = list.record_rows.value();
    work.records = larger((work.band.rows + record_rows - 1) / list.record_rows, 1);
    work.record = first_tile(kSide, work, side.heads, 0) *
                      ((side.size + record_rows - 1) / list.record_rows) +
                  work.head * work.records;
    work.gate = gate.index = (work.sequence * side.heads + work.head) / list.swept;
    const int of_side = segments_[kSide].tiles * list.swept.value() * kTileWeight;
    const int of_main = segments_[kMain].tiles * kTileWeight;
    reuse.opens = 0;
    work.frees = kNoCounter;
    if constexpr (Kind == Design::kTwoPass) {
      gate.opens = work.job == Job::kKeys ? kBackwardWarps * of_side : 0;
      gate.total = kBackwardWarps * of_side + of_main;
    } else {
      const int prepared = kCouriers * of_side;
      const int summed = prepared + kCouriers * of_main;
      gate.opens = work.job == Job::kPreprocess ? 0 : (work.job == Job::kKeys ? prepared : summed);
      gate.total = summed + of_side;
      forget_registers();
      link_sums(list, work);
    }
    forget_registers();
    if (work.job == Job::kKeys && list.shares > 1) link_shares(list, work);
  }

  // The sums of dQ lie in a ring. Preprocessing waits until the last user of its place has ended.
  FMHA_DEVICE void link_sums(const WorkList& list, Work& work) {
    const schedule::Tiling& side = list.schedules[kSide].tiling;
    const int first = first_tile(kSide, work, side.heads, work.head);
    const int ring = list.sum_ring.value();
    work.sums = first % list.sum_ring * kEndRecords;
    if (work.job == Job::kKeys) return;
    work.block = work.start / list.record_rows;
    work.steps = smaller(work.records - work.block, kEndRecords);
    const int own = first + work.block / kEndRecords;
    if (work.job == Job::kPreprocess && own >= ring) {
      reuse = {list.sum_counters + own - ring, kCouriers * kTileWeight,
               (kCouriers + 1) * kTileWeight};
    } else if (work.job == Job::kPostprocess && own + ring < side_count()) {
      work.frees = list.sum_counters + own;
      reuse.total = (kCouriers + 1) * kTileWeight;
    }
  }

  // Each share of a KV head's query heads is a split of its tiles. Their partial results lie in a
  // ring too.
  FMHA_DEVICE void link_shares(const WorkList& list, Work& work) {
    const int kv_heads = list.schedules[kSide].tiling.heads / list.group;
    const int own =
        first_tile(kMain, work, kv_heads, work.kv_head) +
        static_cast<int>(static_cast<unsigned>(work.start) / list.schedules[kMain].tiling.size);
    const int ring = list.share_ring.value();
    work.parts = list.shares;
    work.part = work.head % list.group / list.swept;
    work.partial = list.side_partials + own % list.share_ring * list.shares;
    reuse = {list.share_counters + own - ring, own >= ring ? kBackwardWarps * kTileWeight : 0,
             (kBackwardWarps + list.shares) * kTileWeight};
    if (own + ring < totals_[kMain].tiles * kv_heads) work.frees = list.share_counters + own;
  }

  schedule::Segment segments_[kSchedules];
  schedule::Totals totals_[kSchedules];
};

}  // namespace fmha::kernels::hopper
