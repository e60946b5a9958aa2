// The decode kernel's tiles and their costs, in microseconds. The constants are fitted to an H100.
#pragma once

#include "runtime/family.hpp"
#include "schedule/scheduler.hpp"

namespace fmha::kernels::decode {

// With `batch_invariant`, a sequence has at most this many splits of all its tiles: an H100's wave.
inline constexpr int kFixedWorkers = 264;

// The rows that a block combines at a time.
inline int teams_of(const Instance& instance) {
  return instance.main.threads / (instance.value_dim / 4);
}

// Tiles of packed rows, but for their workers and costs. Under `topk` a tile has one query, and
// takes all the blocks of its list. Throws Unsupported where rows could pass 32 bits.
schedule::Tiling packed_tiling(const Instance& instance, const fmha_problem& problem,
                               const schedule::Bounds& bounds);

// Of a key of one KV head, in K and V.
int64_t bytes_per_key(const fmha_problem& problem);

// For so many keys that are each read once.
bool gains_by_evicting_first(const fmha_problem& problem, int64_t keys);

// How many of the block table's first entries a launch fetches as it starts.
int pages_to_prefetch(const fmha_problem& problem, const schedule::Bounds& bounds);

// Of the fullest tile.
int most_rows(const Instance& instance, const fmha_problem& problem,
              const schedule::Bounds& bounds);

schedule::Tiling tiling_of(const Instance& instance, const fmha_problem& problem,
                           const schedule::Bounds& bounds, const Gpu& gpu);

// Whether a launch of its own combines the splits sooner than the last block to arrive.
bool needs_second_launch(const Instance& instance, int rows, int splits);

// The most splits that a tile gets from a table, where the batch is as large as its bounds.
int likely_splits(const schedule::Tiling& tiling, const schedule::Bounds& bounds);

}  // namespace fmha::kernels::decode
