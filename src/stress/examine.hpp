#pragma once

#include "stress/subjects.hpp"

namespace fmha::stressing {

// Takes one kernel through its problems.
Outcome examine(const Subject& subject, const Settings& settings, const RunRecord& run,
                isolate::Supervisor& supervisor);

}  // namespace fmha::stressing
