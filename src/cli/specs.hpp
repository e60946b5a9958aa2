// From -specs to compiled kernels, and the tables that show both.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/settings.hpp"
#include "compile/builder.hpp"

namespace fmha::cli {

// Those whose names pass -kernel-filter, up to -num-kernels.
std::vector<compile::Spec> choose_specs(std::vector<compile::Spec> specs, const Settings& settings);

// The GPU of -device, by a worker that ends at once. Throws Absent as check_devices() does.
std::optional<DeviceFacts> find_gpu(const Invocation& call, const Settings& settings);

// Throws Absent for a GPU that the kernels do not know.
compile::Architecture architecture_of(const DeviceFacts& gpu);

// Throws compile::NoCompiler.
compile::Builds build_specs(const std::vector<compile::Spec>& specs,
                            const compile::Architecture& architecture, const Settings& settings,
                            const Console& console);

// Gives the native backend the builds that succeeded.
void add_builds(Invocation& call, const compile::Builds& builds);

std::string spec_table(const std::vector<compile::Spec>& specs);
std::string build_table(const compile::Builds& builds, bool verbose);
std::string build_summary(const compile::Builds& builds, const compile::Architecture& architecture);

}  // namespace fmha::cli
