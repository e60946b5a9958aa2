// Splits a pass into tiles and spreads them over the cores.
#pragma once

#include <atomic>
#include <exception>

#include "reference/portable.hpp"

namespace fmha::reference {

// The most queries or keys in a tile.
inline constexpr Index kTile = 256;

// kTile, or less where that would leave threads without work.
Index task_length(Index heads, Index length);

// Calls run(head, range) for every tile of every head, on one Worker(job) per thread.
template <class Worker, class Job>
void for_each_tile(Job& job, Index heads, Index length) {
  const Index tile = task_length(heads, length);
  const Index tasks = heads * tile_count(length, tile);
  std::atomic<Index> next = 0;
  std::exception_ptr failure;
#pragma omp parallel if (tasks > 1)
  try {
    Worker worker(job);
    for (Index task = next++; task < tasks; task = next++) {
      worker.run(task % heads, Range{0, length}.piece(task / heads * tile, tile));
    }
  } catch (...) {
    next = tasks;
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fmha::reference
