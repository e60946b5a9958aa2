// Times saved cases again.
#pragma once

#include <vector>

#include "compare/comparison.hpp"
#include "job/context.hpp"
#include "sweep/settings.hpp"

namespace fmha::gate {

// A Retimer: one fresh worker runs each case from its `problem`, by the method of its own run, if
// the code here is what that run timed. A name in a file only chooses among the backends of
// `context` and their kernels. Throws Absent where the GPU or library of a case is not here, and
// UsageError where another device is.
std::vector<Retimed> retime(const std::vector<Entry>& suspects, const Context& context,
                            const Settings& settings);

}  // namespace fmha::gate
