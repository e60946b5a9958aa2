#pragma once

#include "target/target.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// The threads that do a piece of work together. Other teams have the same interface.
struct WholeBlock {
  static FMHA_DEVICE bool leads() { return thread_index() == 0; }
  static FMHA_DEVICE void sync() { sync_block(); }
};

// A team's place in the order of additions to some sums, which makes those deterministic.
template <class Team = WholeBlock>
struct Turn {
  int* counter;  // of the teams that have passed
  int earlier;
  int sharers = 1;                 // teams that have this turn, and add to different sums
  bool is_keeper = Team::leads();  // in one thread

  FMHA_DEVICE void wait() const {
    if (is_keeper) await(counter, earlier, earlier + sharers - 1);
    Team::sync();
  }

  FMHA_DEVICE void pass() const {
    Team::sync();
    if (is_keeper) count_up(counter);
  }
};

// The next number of a counter, for all the team, by way of a word of shared memory. A barrier
// lies between two calls.
template <class Team>
FMHA_DEVICE int draw_for_team(int* counter, int& shared) {
  if (Team::leads()) shared = take_ticket(counter);
  Team::sync();
  return shared;
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
