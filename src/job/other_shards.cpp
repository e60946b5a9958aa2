#include "job/other_shards.hpp"

#include <algorithm>

#include "job/selection.hpp"

namespace fmha {
namespace {

// The valid ones, cheapest first.
std::vector<const Problem*> cases_of_other_shards(const Job& job) {
  std::vector<const Problem*> others;
  for (std::size_t at = 0; at < job.problems.size(); ++at) {
    const Problem& problem = job.problems[at];
    if (std::ranges::binary_search(job.positions, at) || why_invalid(problem)) continue;
    others.push_back(&problem);
  }
  std::ranges::stable_sort(others, {}, [](const Problem* problem) { return flop_count(*problem); });
  return others;
}

}  // namespace

Summary with_other_shards(Summary summary, const Context& context, const Job& job, Backends doubted,
                          isolate::Supervisor& supervisor) {
  RunOptions options = job.settings.run;
  options.timed = false;
  options.verify = Verify::kOff;
  for (const Problem* problem : cases_of_other_shards(job)) {
    std::erase_if(doubted, [&](const fmha_backend* backend) {
      return summary.ran(backend->name) ||
             (summary.any_ran() && !must_run(*backend, context, job.settings));
    });
    if (doubted.empty()) break;
    summary.add(supervisor.run(*problem, doubted, options));
  }
  return summary;
}

}  // namespace fmha
