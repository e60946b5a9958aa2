#pragma once

#include <iosfwd>

#include "job/job.hpp"

namespace fmha::cli {

// The cases with their FLOPs and memory.
void print_dry_run(const Job& job, std::ostream& out);

}  // namespace fmha::cli
