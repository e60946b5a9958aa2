// From a problem to the list of work that a launch goes through.
#pragma once

#include <cstdint>
#include <vector>

#include "fmha/backend.h"
#include "hopper/balance.hpp"
#include "hopper/work.hpp"

namespace fmha::kernels::hopper {

// Past this many tiles the list could take more than a gigabyte.
inline constexpr int64_t kMostTiles = 1 << 22;

// One sweep of a kernel over all the scores.
struct Pass {
  Job job;    // kQueries or kKeys
  int tile;   // queries or keys
  int block;  // the other of the two, in one step
  Costs costs;
  int signals = 0;  // by which each work raises its gate
  std::vector<Costs> thin =
      {};  // of tiles of queries that occupy only one warpgroup, two, and so on
};

struct Design {
  std::vector<Pass> passes;
  int record_rows = 0;  // 0 where there are no records
  int swept_heads = 1;  // of a tile of keys; divides h / h_k
  bool chores = false;  // kPrepare and kFinish, which raise gates as the first pass does
  int strip_keys = 0;   // 0 where V is read in place
  bool cuts = true;     // tiles into parts, where that evens out the load
};

struct Agenda {
  std::vector<Work> work;
  std::vector<Strip> strips;
  int records = 0;
  int partials = 0;
  int gates = 0;
  double cycles = 0;  // an estimate of the launch
};

Agenda make_agenda(const fmha_problem& problem, const Design& design, int workers);

}  // namespace fmha::kernels::hopper
