// Times saved cases again.
#pragma once

#include <vector>

#include "cli/commands.hpp"
#include "cli/settings.hpp"
#include "compare/comparison.hpp"

namespace fmha::gate {

// A Retimer: one fresh worker runs each case from its `problem`, by the method of its own run, if
// the code here is what that run timed. A name in a file only chooses among the backends of `call`
// and their kernels. Throws cli::Absent where the GPU or library of a case is not here, and
// cli::UsageError where another device is.
std::vector<Retimed> retime(const std::vector<Entry>& suspects, const cli::Invocation& call,
                            const cli::Settings& settings);

}  // namespace fmha::gate
