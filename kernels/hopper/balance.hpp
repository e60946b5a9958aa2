// Evens out the end of a launch whose blocks each claim the next task when they are free.
#pragma once

#include <vector>

namespace fmha::kernels::hopper {

// In cycles of one SM.
struct Costs {
  double step;
  double task;  // beyond its steps
  double part;  // to leave a part's sums in the workspace, and again to read them
};

// Some of the steps of one tile.
struct Task {
  int tile;
  int first_step;
  int steps;
  const Costs* costs;
  double begin = 0;  // as simulated
  double end = 0;

  double cycles() const { return costs->task + steps * costs->step; }
};

// Puts the longest first, among as many of the last tasks as it takes for none to stick out. The
// rest keep their order, and with it what they share in L2.
void sort_tail(std::vector<Task>& tasks, int workers);

// If it `may_cut`, cuts the tasks that would end last into parts, where that ends the launch
// sooner. Takes whole tiles, numbered below their count. Sets every task's times, and returns the
// launch's.
double balance(std::vector<Task>& tasks, int workers, bool may_cut);

}  // namespace fmha::kernels::hopper
