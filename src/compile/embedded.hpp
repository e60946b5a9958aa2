#pragma once

#include "jit/sources.hpp"

namespace fmha::compile {

using kernels::jit::Files;

// configs/instances.json and configs/specs/, by their paths from the root of the sources.
const Files& embedded_files();

}  // namespace fmha::compile
