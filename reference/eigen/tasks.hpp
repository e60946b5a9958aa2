// Splits a pass into tiles and spreads them over the cores.
#pragma once

#include <atomic>
#include <exception>

#include "reference/eigen/sides.hpp"

namespace fmha::reference {

// The most queries or keys in a tile.
inline constexpr Index kTile = 256;

// Of kTile rows, or of fewer where that would leave threads without work.
std::vector<Strip> task_strips(const Layout& layout, Axis axis);

// Some queries of some heads of one KV head's group.
struct GroupTask {
  Strip strip;
  Index kv_head = 0;
  Range members;
};

// Few queries fill their tile with several heads, which then share the reading of K and V. A query
// that has a list is alone in its strip.
std::vector<GroupTask> group_tasks(const Layout& layout);

// Calls run(worker, 0), run(worker, 1), ... on one Worker(job) per thread.
template <class Worker, class Job, class Run>
void run_tasks(Job& job, Index tasks, Run run) {
  std::atomic<Index> next = 0;
  std::exception_ptr failure;
#pragma omp parallel if (tasks > 1)
  try {
    Worker worker(job);
    for (Index task = next++; task < tasks; task = next++) run(worker, task);
  } catch (...) {
    next = tasks;
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

// Calls run(head, range) for every tile of every query head, or of every KV head.
template <class Worker, class Job>
void for_each_tile(Job& job, Axis axis) {
  const Layout& layout = job.setup.layout;
  const std::vector<Strip> strips = task_strips(layout, axis);
  const Index heads = layout.heads(axis);
  run_tasks<Worker>(job, heads * std::ssize(strips), [&](Worker& worker, Index task) {
    const Strip& strip = strips[task / heads];
    worker.run(layout.head(axis, strip.sequence, task % heads), strip.range);
  });
}

// Calls run(queries) for each of group_tasks(). Their strips count from the end of the sequence,
// so that a causal mask's long tasks start first.
template <class Worker, class Job>
void for_each_group_tile(Job& job) {
  const Layout& layout = job.setup.layout;
  const std::vector<GroupTask> tasks = group_tasks(layout);
  run_tasks<Worker>(job, std::ssize(tasks), [&](Worker& worker, Index task) {
    const auto& [strip, kv_head, members] = tasks[task];
    const Index s = layout.sequence(strip.sequence).queries;
    worker.run(Queries(layout.members(strip.sequence, kv_head, members),
                       {s - strip.range.end, s - strip.range.begin}));
  });
}

}  // namespace fmha::reference
