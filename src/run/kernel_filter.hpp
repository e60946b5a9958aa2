#pragma once

#include <string>
#include <vector>

#include "fmha/backend.h"

namespace fmha {

// The backend's kernels whose names have a match of `pattern`. Throws std::regex_error.
std::vector<fmha_kernel_info> matching_kernels(const fmha_backend& backend,
                                               const std::string& pattern);

}  // namespace fmha
