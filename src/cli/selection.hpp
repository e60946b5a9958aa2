// From the names in -backend and -device to what runs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/cli.hpp"
#include "cli/settings.hpp"

namespace fmha::cli {

// Throws UsageError for a name that is neither auto, all nor in `known`. Needs no device.
void check_backend_names(const std::vector<std::string>& names, const Backends& known);

// Makes the GPU current, where there is one. Throws Absent where `device` names one that is not.
void select_device(std::optional<int> device);

// The backends of a run, each once and able to work, on the selected device. Throws Absent.
Backends select_backends(const Settings& settings, const Backends& known);

}  // namespace fmha::cli
