// What the commands that run backends have in common.
#pragma once

#include <functional>

#include "isolate/supervisor.hpp"
#include "job/context.hpp"
#include "sweep/settings.hpp"

namespace fmha {

// The settings of a command that checks and does not time. Throws UsageError.
Settings read_check_settings(const Context& context);

// `many_cases` decides where -isolate and -timeout do not.
isolate::Policy policy_for(const Context& context, const Settings& settings, bool many_cases);

bool on_host(const Backends& backends);

RunRecord describe_run(const Context& context, const Settings& settings, const Backends& backends,
                       isolate::Supervisor& supervisor);

// Calls `work` and then `finish`, also where Ctrl-C or a worker that cannot start cuts `work`
// short. Its exception then goes on to the caller.
void keep_results(const std::function<void()>& work,
                  const std::function<void(bool complete)>& finish);

}  // namespace fmha
