#pragma once

#include <list>
#include <string>
#include <vector>

#include "isolate/supervisor.hpp"
#include "job/context.hpp"
#include "sweep/settings.hpp"

namespace fmha {

// The supervisors of a timed run: one, or under -device=all one for each GPU.
class Gpus {
 public:
  // `many_cases` is as for policy_for(). Starts no worker yet.
  Gpus(const Context& context, const Settings& settings, bool many_cases);

  isolate::Supervisor& first() { return first_; }

  // For -device=all. Returns the run's note, or throws UsageError unless the GPUs are alike and a
  // backend uses them.
  std::string open_the_rest(const Backends& backends);

  std::vector<isolate::Supervisor*> supervisors();

  // For each GPU, `run` with the flags that rerun a case on that GPU.
  std::vector<RunRecord> records(const RunRecord& run) const;

 private:
  const Backends& known_;
  isolate::Policy policy_;
  isolate::Supervisor first_;  // ends last, and so gives the signals their own handlers back
  std::list<isolate::Supervisor> rest_;
};

}  // namespace fmha
