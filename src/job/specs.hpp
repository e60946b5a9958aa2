// The specs that a command compiles, and the GPU that they are for.
#pragma once

#include <optional>
#include <vector>

#include "compile/builder.hpp"
#include "job/context.hpp"
#include "sweep/settings.hpp"

namespace fmha {

// Those whose names pass -kernel-filter, up to -num-kernels.
std::vector<compile::Spec> choose_specs(std::vector<compile::Spec> specs, const Settings& settings);

// The GPU of -device, by a worker that ends at once. Throws Absent as check_devices() does.
std::optional<DeviceFacts> find_gpu(const Context& context, const Settings& settings);

// Throws Absent for a GPU that the kernels do not know.
compile::Architecture architecture_of(const DeviceFacts& gpu);

// Gives the native backend the builds that succeeded.
void add_builds(Context& context, const compile::Builds& builds);

}  // namespace fmha
