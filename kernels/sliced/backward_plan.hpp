#pragma once

#include <string>

#include "portable/sink_plan.hpp"
#include "runtime/family.hpp"
#include "schedule/scheduler.hpp"
#include "sliced/params.hpp"

namespace fmha::kernels::sliced {

// The scores of the padded tiles.
double backward_cost(const Instance& instance, const fmha_problem& problem, const Gpu& gpu);

// How a kind of instance likes its work.
struct Design {
  bool stays = false;  // a block takes items until none is left
  int widest_part = kPartColumns;
  // So many that the additions to dK cost little beside their products.
  int least_run_rows = 2048;
  int most_run_rows = 2048;
  // The most of an item. Records share its start, and a mask seldom leaves it none.
  int own_records = 4;
  int own_blocks = 1;  // of a list
};

class BackwardPlan : public Plan {
 public:
  BackwardPlan(const Instance& instance, const fmha_problem& problem, const Gpu& gpu,
               Workspace& workspace, Design design = {});

  void run(const Buffers& buffers, void* stream) const override;
  std::string report() const override;

 protected:
  // Fills in `params`, which may be the start of what the kernels take.
  void run_with(BackwardParams& params, const Buffers& buffers, void* stream) const;

  const fmha_problem& problem() const { return problem_; }
  const Machine& machine() const { return *gpu_.machine; }

 private:
  void lay_out_columns();
  void lay_out_runs(const schedule::Tiling& tiling, int fitting);
  void lay_out_rounds(const schedule::Tiling& tiling, Workspace& workspace);

  const Instance& instance_;
  const fmha_problem problem_;
  const Gpu gpu_;
  const Design design_;
  schedule::Scheduler scheduler_;
  portable::SinkPlan sinks_;
  BackwardParams params_{};
  int positions_ = 0;  // the most that the bounds allow
  int round_tiles_ = 1;
  Region<uint16_t> records_;
  Region<float> deltas_, key_sums_;
  Region<Lse> far_lse_;
  Region<Counters> counters_;
};

}  // namespace fmha::kernels::sliced
