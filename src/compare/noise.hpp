// How far apart the times of two sides may lie by chance. All times here are logarithms.
#pragma once

#include <vector>

#include "results/result.hpp"

namespace fmha::gate {

// A case's time in one process.
struct Observation {
  double time;
  double variance;  // between processes, as far as the samples of this one foretell it
  const void* run;  // the same for all that one process timed
};

// A GPU at its power limit slows whole rounds of launches, which moves their median by several per
// cent and leaves the fastest alone. A median that lies further above them still counts for the
// rest.
enum class Statistic { kMedian, kFirstDecile };

Observation observe(const Timing& timing, Statistic statistic, const void* run);

// The ratio of `own` to `peer`.
Observation operator-(const Observation& own, const Observation& peer);

using Side = std::vector<Observation>;

// Neither `base` nor `fresh` is empty. Any `reruns` take the place of `fresh`, which was picked
// for being slow.
struct Series {
  Side base, fresh, reruns;
};

struct Estimate {
  double base = 0, fresh = 0;
  double error = 0;        // the standard error of their difference
  double fresh_error = 0;  // the part of it that more reruns would remove
  int freedom = 0;

  double change() const { return fresh - base; }
};

struct Estimates {
  std::vector<Estimate> cases;
  Estimate mean;
};

// `cases` is not empty.
Estimates estimate(std::vector<Series> cases);

}  // namespace fmha::gate
