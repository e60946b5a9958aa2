#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "run/backend_run.hpp"
#include "run/devices.hpp"
#include "run/oracle.hpp"

namespace fmha {

// A backend as the options offer it to every problem.
struct BackendEntry {
  const fmha_backend* backend = nullptr;
  std::optional<std::string> why_absent;
  std::optional<std::vector<fmha_kernel_info>>
      kernels;  // those that pass the filter, if any applies
};

// One problem through all the entries, on the same tensors and against the same reference.
class ProblemRun {
 public:
  ProblemRun(const Problem& problem, const RunOptions& options, Devices& devices, Oracle& oracle,
             PlanTimer& plan_timer);

  std::vector<Result> run(const std::vector<BackendEntry>& entries);

 private:
  void add_runs(const BackendEntry& entry);
  void run_all();
  void check_memory();
  void drop_needless_refusals();
  void solve(Operands& operands);
  bool forward_by_a_backend(Operands& operands);
  bool needs_reference();
  void announce(const char* stage) const;
  std::vector<BackendRun*> running();
  std::size_t guard_bytes() const { return options_.guard_bands ? kGuardBytes : 0; }

  const Problem& problem_;
  const RunOptions& options_;
  Devices& devices_;
  Oracle& oracle_;
  PlanTimer& plan_timer_;
  std::list<BackendRun> runs_;
};

}  // namespace fmha
