// Shares out a batch of few queries evenly, whatever its lengths, and with no launch for a table.
//
// The steps of every sequence's KV heads lie in one line, each head's after a lead. The line is cut
// into equal shares, one for each gang of workers, whose members take the tiles that read the same
// keys. A head that a cut passes through is split.
#pragma once

#include "latent/params.hpp"
#include "schedule/scan.cuh"
#include "target/cuda.cuh"

namespace fmha::kernels::latent {

// Lives in shared memory. `worker` is the block's number, or its cluster's.
class Dealer {
  using Sums = Scan<2>;

 public:
  // For the whole block, with a few bytes of shared memory for each warp. A barrier must follow.
  FMHA_DEVICE void begin(const Params& params, int worker, void* scratch) {
    const Deal& deal = params.deal;
    const int heads = count_heads(params);
    const auto own = static_cast<int>(thread_index());
    const int steps = own < heads ? steps_of(params, sequence_of(params, own)).count() : 0;
    if (own == 0) head_ = heads;
    __syncwarp();
    const auto cost = static_cast<uint32_t>(steps > 0 ? deal.lead + steps : 0);
    const Sums sums = Sums::of<2>(
        {{cost, static_cast<uint32_t>(steps)}}, heads, static_cast<Sums::Words*>(scratch),
        [](int word, uint32_t a, uint32_t b) { return word == 0 ? a + b : larger(a, b); });

    // Where it is about as quick, every head gets as many whole shares, which leaves fewer splits.
    const int even = ceil_div(static_cast<int>(sums.total[0]), deal.gangs);
    const int whole = ceil_div(static_cast<int>(sums.total[1]), deal.ways);
    const bool is_level = heads <= deal.gangs.value() && whole <= even + deal.lead;
    const int share = larger(is_level ? whole : even, 1);
    const int pitch = is_level ? deal.ways.value() * share : 0;
    const int place = is_level ? own * pitch : static_cast<int>(sums.before[0]);
    const int start = worker / deal.members * share;
    if (own >= heads ||
        !Range{place, place + (is_level ? pitch : static_cast<int>(cost))}.contains(start))
      return;
    head_ = own;
    place_ = place;
    share_ = share;
    pitch_ = pitch;
  }

  // For a whole warp. Gives the next of the worker's tiles, and in `blocks` its keys, which may be
  // none. `record` is where the combine looks for it.
  FMHA_DEVICE bool deal(const Params& params, int worker, schedule::Found& found, Blocks& blocks,
                        int& record) {
    const Deal& deal = params.deal;
    const int head = uniform(head_);
    if (head == count_heads(params)) return false;
    const int gang = worker / deal.members;
    const int share = uniform(share_);
    const int start = gang * share;
    found.sequence = sequence_of(params, head);
    const Blocks all = steps_of(params, found.sequence);
    const int first = uniform(place_) + (pitch_ == 0 && all.count() > 0 ? deal.lead : 0);
    const int end = first + larger(all.count(), pitch_);
    __syncwarp();
    place_ = end;
    head_ = end < start + share ? head + 1 : count_heads(params);
    __syncwarp();

    blocks = all & Blocks{all.first + start - first, all.first + start + share - first};
    const int first_gang = first / share;
    found.head = head % params.row_grid.schedule.heads;
    found.tile = worker % deal.members;
    found.splits = (first + all.count() - 1) / share - first_gang + 1;
    found.split = blocks.count() > 0 ? gang - first_gang : found.splits;
    // A tile that lies across n cuts has the room of 2 n partial results.
    found.partial = 2 * first_gang * deal.members.value() + found.tile * found.splits;
    record = worker + (first > start ? deal.workers() : 0);
    return true;
  }

 private:
  static FMHA_DEVICE int count_heads(const Params& params) {
    return params.lengths.count * params.row_grid.schedule.heads.value();
  }

  static FMHA_DEVICE schedule::Sequence sequence_of(const Params& params, int head) {
    return params.lengths.at(head / params.row_grid.schedule.heads);
  }

  // Rows that see no keys have one, and no rows none.
  static FMHA_DEVICE Blocks steps_of(const Params& params, const schedule::Sequence& sequence) {
    return params.row_grid.schedule.tiling.seen_keys(sequence.band);
  }

  int head_;   // the next, among those of all sequences
  int place_;  // where its lead starts in the line
  int share_;
  int pitch_;  // from each head to the next; 0 unless all are level, and have no lead
};

}  // namespace fmha::kernels::latent
