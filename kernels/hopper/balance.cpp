#include "hopper/balance.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <queue>

namespace fmha::kernels::hopper {
namespace {

struct Simulation {
  std::vector<Task> tasks;
  double cycles = 0;
};

// A task that would end after `deadline` stops there, and the next free worker takes the rest.
Simulation simulate(const std::vector<Task>& tiles, int workers, double deadline) {
  std::priority_queue free_at{std::greater<>(), std::vector<double>(workers)};
  Simulation result;
  for (Task rest : tiles) {
    const Costs& costs = *rest.costs;
    int parts = 0;
    double last_end = 0;
    while (rest.steps > 0) {
      Task task = rest;
      task.begin = free_at.top();
      free_at.pop();
      const double room = (deadline - task.begin - costs.task - costs.part) / costs.step;
      if (room >= 1 && room + costs.part / costs.step < task.steps) {
        task.steps = static_cast<int>(room);
      }
      rest.first_step += task.steps;
      rest.steps -= task.steps;
      const bool whole = ++parts == 1 && rest.steps == 0;
      task.end = task.begin + task.cycles() + (whole ? 0 : costs.part);
      free_at.push(task.end);
      last_end = std::max(last_end, task.end);
      result.tasks.push_back(task);
    }
    result.cycles = std::max(result.cycles, last_end + (parts > 1 ? parts * costs.part : 0));
  }
  return result;
}

}  // namespace

void sort_tail(std::vector<Task>& tasks, int workers) {
  auto tail = tasks.end();
  double later = 0;
  for (auto task = tasks.end(); task != tasks.begin();) {
    later += (--task)->cycles();
    if (task->cycles() * workers > later) tail = task;
  }
  std::stable_sort(tail, tasks.end(),
                   [](const Task& a, const Task& b) { return a.cycles() > b.cycles(); });
}

double balance(std::vector<Task>& tasks, int workers, bool may_cut) {
  constexpr double kWorthwhile = 0.98;  // a smaller gain is within the model's error
  constexpr double kSearchRatio = 1.4;
  double even = 0;
  for (const Task& task : tasks) even += task.cycles() / workers;

  Simulation best = simulate(tasks, workers, HUGE_VAL);
  double to_beat = may_cut ? best.cycles * kWorthwhile : 0;
  for (double slack = tasks.empty() ? 1 : tasks.back().costs->part; even + slack < to_beat;
       slack *= kSearchRatio) {
    Simulation cut = simulate(tasks, workers, even + slack);
    if (cut.cycles >= to_beat) continue;
    to_beat = cut.cycles;
    best = std::move(cut);
  }
  tasks = std::move(best.tasks);
  return best.cycles;
}

}  // namespace fmha::kernels::hopper
