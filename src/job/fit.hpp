#pragma once

#include "job/job.hpp"

namespace fmha {

// Selects the job's backends. Where they or the machine would make the defaults fail or take
// minutes, changes those and says so in the job's notes. Throws Absent.
Backends fit_to_machine(Job& job, const Context& context, isolate::Supervisor& supervisor);

}  // namespace fmha
