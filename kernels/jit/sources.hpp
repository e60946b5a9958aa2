#pragma once

#include <map>
#include <string_view>

namespace fmha::kernels::jit {

using Files = std::map<std::string_view, std::string_view>;  // both end with a NUL

// The kernels' headers and templates, by the names that #include gives them.
const Files& kernel_sources();

}  // namespace fmha::kernels::jit
