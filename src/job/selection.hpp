// From the names in -backend and -device to what runs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "isolate/supervisor.hpp"
#include "job/context.hpp"
#include "sweep/settings.hpp"

namespace fmha {

// Throws UsageError for a name that is neither auto, all nor in `known`. Needs no device.
void check_backend_names(const std::vector<std::string>& names, const Backends& known);

// Whether `names` has the backend's own name.
bool is_named(const fmha_backend& backend, const std::vector<std::string>& names);

// Whether a command fails in which this backend runs nothing: it was named, and is a plugin or
// lists kernels. The refusals of a built-in library are only its limits.
bool must_run(const fmha_backend& backend, const Context& context, const Settings& settings);

// Those of `known` that `names` has, or all of them for auto or all; whether or not they can work.
Backends named_or_all(const std::vector<std::string>& names, const Backends& known);

// Throws Absent where -device or -v asks for a GPU that is not among the machine's `gpus`.
void check_devices(const Settings& settings, int gpus);

// Makes the GPU current, where there is one. Throws Absent where `device` names one that is not.
void select_device(std::optional<int> device);

// The same for -device, and throws Absent where -v asks for a GPU and there is none.
void prepare_device(const Settings& settings);

// The backends of a run, each once and able to work, on the selected device. Throws Absent.
Backends select_backends(const Settings& settings, const Backends& known);

// The same, asking a worker, so that this process never opens the GPU.
Backends select_backends(const Settings& settings, const Backends& known,
                         isolate::Supervisor& supervisor);

}  // namespace fmha
