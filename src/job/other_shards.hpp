#pragma once

#include "job/job.hpp"
#include "results/summary.hpp"

namespace fmha {

// `summary`, with as many cases of the other shards as it takes to tell which of the `doubted`
// backends run nothing in the whole sweep.
Summary with_other_shards(Summary summary, const Context& context, const Job& job, Backends doubted,
                          isolate::Supervisor& supervisor);

}  // namespace fmha
