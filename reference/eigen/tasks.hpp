// Splits a pass into tiles and spreads them over the cores.
#pragma once

#include <atomic>
#include <exception>

#include "reference/layout.hpp"

namespace fmha::reference {

// The most queries or keys in a tile.
inline constexpr Index kTile = 256;

// Of kTile rows, or of fewer where that would leave threads without work.
std::vector<Strip> task_strips(const Layout& layout, Axis axis);

// Calls run(head, range) for every tile of every query head, or of every KV head, on one
// Worker(job) per thread.
template <class Worker, class Job>
void for_each_tile(Job& job, Axis axis) {
  const Layout& layout = job.setup.layout;
  const std::vector<Strip> strips = task_strips(layout, axis);
  const Index heads = layout.heads(axis);
  const Index tasks = heads * std::ssize(strips);
  std::atomic<Index> next = 0;
  std::exception_ptr failure;
#pragma omp parallel if (tasks > 1)
  try {
    Worker worker(job);
    for (Index task = next++; task < tasks; task = next++) {
      const Strip& strip = strips[task / heads];
      worker.run(layout.head(axis, strip.sequence, task % heads), strip.range);
    }
  } catch (...) {
    next = tasks;
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fmha::reference
