// Compiling the kernels of -specs and -tuning under a progress bar, and the tables that show them.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "job/specs.hpp"
#include "sweep/settings.hpp"

namespace fmha::cli {

// Throws compile::NoCompiler.
compile::Builds build_specs(const std::vector<compile::Spec>& specs,
                            const compile::Architecture& architecture, const Settings& settings,
                            const Console& console);

// `given`, with the kernels of -specs and the choices of -tuning. Under -specs, the kernel filter
// is by default for those kernels. Throws UsageError, Absent and compile::NoCompiler.
Invocation with_kernels(const Invocation& given, Settings& settings);

std::string spec_table(const std::vector<compile::Spec>& specs);
std::string build_table(const compile::Builds& builds, bool verbose);
std::string build_summary(const compile::Builds& builds, const compile::Architecture& architecture);

}  // namespace fmha::cli
