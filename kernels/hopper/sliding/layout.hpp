// How the sliding kernels cut a problem into units, runs and tickets, and how long that takes.
#pragma once

#include "hopper/sliding/params.hpp"
#include "runtime/family.hpp"
#include "schedule/bounds.hpp"

namespace fmha::kernels::hopper::sliding {

struct Layout {
  Axis queries, keys;  // as they lie in units
  bool is_folded = false;
  bool is_apart = false;  // each pass has a launch of its own
  bool keys_first = false;
  Deal deals[2] = {};  // of their schedules only the tilings; one with no heads has no runs
  int ticket_runs[2] = {1, 1};  // of each launch
  double time = 0;              // in microseconds
};

Layout lay_out(const Instance& instance, const fmha_problem& problem,
               const schedule::Bounds& bounds, const Gpu& gpu);

}  // namespace fmha::kernels::hopper::sliding
