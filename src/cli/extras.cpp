#include "cli/extras.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "cli/errors.hpp"
#include "cli/spec_file.hpp"
#include "cli/specs.hpp"
#include "compile/cache.hpp"
#include "plugins/identity.hpp"
#include "plugins/plugins.hpp"
#include "problem/text.hpp"
#include "results/layout.hpp"
#include "tune/table.hpp"

namespace fmha::cli {
namespace {

using compile::Spec;

void note_revision(Invocation& call, const std::string& backend, std::string_view kind,
                   std::string_view contents) {
  constexpr std::size_t kDigits = 8;
  if (contents.empty()) return;
  std::string& revision = call.revisions[backend];
  revision += fmt::format("{}{} {}", revision.empty() ? "" : ", ", kind,
                          compile::digest(contents).substr(0, kDigits));
}

// Takes the entries that were measured on this machine's GPU or host, and adds their specs.
void adopt(const tuning::Table& table, const std::optional<DeviceFacts>& gpu,
           const Settings& settings, Invocation& call, std::vector<Spec>& specs) {
  const std::string host = host_facts().name;
  std::size_t adopted = 0;
  std::map<std::string, std::string> choices;  // by backend
  for (const tuning::Entry& entry : table.entries) {
    if (entry.device != host && (!gpu || entry.device != gpu->name)) continue;
    ++adopted;
    const fmha_backend* const backend = find_backend(entry.backend, call.backends);
    if (entry.kernel.empty() || backend == nullptr) continue;
    const std::string& kernel = entry.spec ? entry.spec->name : entry.kernel;
    call.tuning[isolate::tuning_key(entry.id, entry.sm_count)].push_back({backend->name, kernel});
    choices[backend->name] += entry.id + kernel;
    if (entry.spec && std::ranges::count(specs, kernel, &Spec::name) == 0)
      specs.push_back(*entry.spec);
  }
  if (adopted == 0 && !table.entries.empty()) {
    throw UsageError(fmt::format("-tuning={} was made on {}, and has nothing for {}; run tune here",
                                 excerpt(settings.tuning), excerpt(table.entries.front().device),
                                 gpu ? gpu->name : host));
  }
  for (const auto& [backend, text] : choices) note_revision(call, backend, "tuning", text);
  call.notes.push_back(fmt::format("-tuning={} has {} for this machine", settings.tuning,
                                   counted(adopted, "problem")));
}

}  // namespace

void add_plugins(Invocation& call) {
  if (!call.flags.contains("backend")) return;
  Value& value = call.flags.at("backend");
  std::string names;
  for (const std::string& entry : read_settings({{"backend", value}}).backends) {
    if (std::ranges::count(call.extras.plugins, entry) > 0) continue;
    std::string name = entry;
    if (plugins::is_plugin(entry, call.backends)) {
      try {
        call.backends.push_back(plugins::open(entry, call.backends));
      } catch (const BadValue& complaint) {
        refuse(value, entry, complaint.what());
      }
      name = call.backends.back()->name;
      call.extras.plugins.push_back(entry);
      call.sources[name] = entry;
      const std::string file = plugins::file_of(entry);
      note_revision(call, name, "file", plugins::contents_of(file));
      note_revision(call, name, "libraries", plugins::dependencies_identity(file));
    }
    names += name + ',';
  }
  if (!call.extras.plugins.empty()) value.text = names.substr(0, names.size() - 1);
}

Invocation with_kernels(const Invocation& given, Settings& settings) {
  Invocation call = given;
  if (settings.specs.empty() && settings.tuning.empty()) return call;
  std::vector<Spec> specs;
  if (!settings.specs.empty()) specs = load_specs(settings.specs);
  std::string names;  // of the whole list, since `compare` has no -kernel-filter
  for (const Spec& spec : specs) names += spec.name;
  specs = choose_specs(std::move(specs), settings);
  const auto asked_for = std::ssize(specs);
  const tuning::Table table =
      settings.tuning.empty() ? tuning::Table() : tuning::read_table("tuning", settings.tuning);
  const std::optional<DeviceFacts> gpu = find_gpu(call, settings);
  if (!settings.tuning.empty()) adopt(table, gpu, settings, call, specs);
  if (specs.empty()) return call;
  if (!gpu)
    throw Absent("compiled kernels need a GPU to run on; `stress -specs` compiles without one");

  const compile::Architecture architecture = architecture_of(*gpu);
  const compile::Builds builds = build_specs(specs, architecture, settings, call.console);
  call.console.err << build_summary(builds, architecture);
  for (const compile::Build& build : builds.each) {
    if (!build.succeeded())
      call.notes.push_back(fmt::format("{} is left out: {}", build.spec.name, build.cause));
  }
  add_builds(call, builds);
  note_revision(call, "native", "specs", names);
  note_revision(call, "native", "compiler", builds.compiler);
  if (asked_for > 0 && !settings.run.kernel_filter)
    settings.run.kernel_filter = fmt::format("{}$", compile::kNameEnding);
  return call;
}

}  // namespace fmha::cli
