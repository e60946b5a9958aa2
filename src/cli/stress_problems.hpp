#pragma once

#include "cli/suite.hpp"
#include "fmha/backend.h"

namespace fmha::cli {

// Problems that end inside the kernel's tiles, at and below its head dims, and one for each feature
// that it declares. The longest has a little over `tiles` tiles each way.
Suite stress_problems(const fmha_kernel_info& kernel, int tiles);

}  // namespace fmha::cli
