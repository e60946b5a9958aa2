#include "job/selection.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "backends/registry.hpp"
#include "device/facts.hpp"
#include "plugins/plugins.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "results/layout.hpp"

namespace fmha {
namespace {

const fmha_backend* known_backend(std::string_view name, const Backends& known) {
  if (const fmha_backend* backend = find_backend(name, known)) return backend;
  if (plugins::is_plugin(name, known)) {
    throw UsageError(fmt::format(
        "-backend={} would load code, which a suite may not; give it on the command line",
        excerpt(name)));
  }
  std::vector<std::string> names;
  for (const fmha_backend* backend : known) names.emplace_back(backend->name);
  names.insert(names.end(), {"a plugin's path", "all", "auto"});
  throw UsageError(
      fmt::format("-backend={} is not known; use {}", excerpt(name), alternatives(names)));
}

using Prober = std::function<Availability(const fmha_backend&)>;

const fmha_backend* require(std::string_view name, const Backends& known, const Prober& probe) {
  const fmha_backend* backend = known_backend(name, known);
  const Availability state = probe(*backend);
  if (state.available) return backend;
  throw Absent(fmt::format("-backend={} cannot run here: {}; `fmha_bench info` shows what can",
                           backend->name, state.note));
}

void check_device(std::optional<int> device, int gpus) {
  if (!device || *device < gpus) return;
  throw Absent(fmt::format("-device={}, but this machine has {}; {}", *device,
                           counted(static_cast<std::size_t>(gpus), "GPU"),
                           gpus > 0 ? "they are numbered from 0" : "leave the flag out"));
}

Backends choose(const Settings& settings, const Backends& known, int gpus, const Prober& probe) {
  Backends selected;
  const auto add = [&](const fmha_backend* backend) {
    if (std::count(selected.begin(), selected.end(), backend) == 0) selected.push_back(backend);
  };
  for (const std::string& name : settings.backends) {
    if (lower_case(name) == "all") {
      for (const fmha_backend* backend : known) {
        if (probe(*backend).available) add(backend);
      }
    } else if (lower_case(name) == "auto") {
      add(require(gpus > 0 ? "native" : "cpu", known, probe));
    } else {
      add(require(name, known, probe));
    }
  }
  if (selected.empty()) throw Absent("no backend can run here; `fmha_bench info` says why");
  return selected;
}

}  // namespace

void check_backend_names(const std::vector<std::string>& names, const Backends& known) {
  for (const std::string& name : names) {
    if (lower_case(name) != "auto" && lower_case(name) != "all") known_backend(name, known);
  }
}

bool is_named(const fmha_backend& backend, const std::vector<std::string>& names) {
  return std::ranges::count(names, lower_case(backend.name), lower_case) > 0;
}

bool must_run(const fmha_backend& backend, const Context& context, const Settings& settings) {
  return is_named(backend, settings.backends) &&
         (context.sources.contains(backend.name) || !list_kernels(backend).empty());
}

Backends named_or_all(const std::vector<std::string>& names, const Backends& known) {
  check_backend_names(names, known);
  const auto has = [&](const char* word) {
    return std::ranges::count(names, word, lower_case) > 0;
  };
  Backends chosen = known;
  if (has("auto") || has("all")) return chosen;
  std::erase_if(chosen, [&](const fmha_backend* backend) { return !is_named(*backend, names); });
  return chosen;
}

void check_devices(const Settings& settings, int gpus) {
  if (settings.all_devices && gpus == 0) {
    throw Absent("-device=all, but this machine has no GPU; leave the flag out");
  }
  check_device(settings.device, gpus);
  if (settings.run.verify == Verify::kGpu && gpus == 0) {
    throw Absent("-v=2 checks on a GPU, and this machine has none; use -v=1");
  }
}

void select_device(std::optional<int> device) {
  check_device(device, gpu_count());
  if (gpu_count() > 0) select_gpu(device.value_or(0));
}

void prepare_device(const Settings& settings) {
  check_devices(settings, gpu_count());
  select_device(settings.device);
}

Backends select_backends(const Settings& settings, const Backends& known) {
  prepare_device(settings);
  return choose(settings, known, gpu_count(), probe);
}

Backends select_backends(const Settings& settings, const Backends& known,
                         isolate::Supervisor& supervisor) {
  const int gpus = supervisor.survey().gpu_count;
  check_devices(settings, gpus);
  return choose(settings, known, gpus,
                [&](const fmha_backend& backend) { return supervisor.probe(backend); });
}

}  // namespace fmha
