#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fmha/backend.h"

namespace fmha {

// Whether a name has a match of `pattern`, in time linear in both. Throws std::runtime_error for a
// pattern that RE2 does not take.
std::function<bool(const std::string& name)> name_filter(const std::string& pattern);

// The backend's kernels whose names have such a match. Throws likewise.
std::vector<fmha_kernel_info> matching_kernels(const fmha_backend& backend,
                                               const std::string& pattern);

}  // namespace fmha
