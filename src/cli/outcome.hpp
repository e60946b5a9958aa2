// From the results of a timed run to its exit status.
#pragma once

#include "cli/commands.hpp"
#include "isolate/supervisor.hpp"
#include "job/job.hpp"
#include "results/summary.hpp"

namespace fmha::cli {

// Says why on stderr, or throws UsageError. The shards of a sweep fail if and only if it would: one
// in which a backend ran nothing has `supervisor` try that backend on the cases of the others.
int exit_status(const Summary& summary, const Invocation& call, const Job& job,
                const Backends& backends, isolate::Supervisor& supervisor);

}  // namespace fmha::cli
