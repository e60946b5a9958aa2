#include "job/extras.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "jit/cache.hpp"
#include "plugins/identity.hpp"
#include "plugins/plugins.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "results/layout.hpp"

namespace fmha {

using compile::Spec;

void note_revision(Context& context, const std::string& backend, std::string_view kind,
                   std::string_view contents) {
  constexpr std::size_t kDigits = 8;
  if (contents.empty()) return;
  std::string& revision = context.revisions[backend];
  revision += fmt::format("{}{} {}", revision.empty() ? "" : ", ", kind,
                          kernels::jit::digest(contents).substr(0, kDigits));
}

void adopt_tuning(const tuning::Table& table, const std::optional<DeviceFacts>& gpu,
                  const Settings& settings, Context& context, std::vector<Spec>& specs) {
  const std::string host = host_facts().name;
  std::size_t adopted = 0;
  std::map<std::string, std::string> choices;  // by backend
  for (const tuning::Entry& entry : table.entries) {
    if (entry.device != host && (!gpu || entry.device != gpu->name)) continue;
    ++adopted;
    const fmha_backend* const backend = find_backend(entry.backend, context.backends);
    if (entry.kernel.empty() || backend == nullptr) continue;
    const std::string& kernel = entry.spec ? entry.spec->name : entry.kernel;
    context.tuning[isolate::tuning_key(entry.id, entry.sm_count)].push_back(
        {backend->name, kernel});
    choices[backend->name] += entry.id + kernel;
    if (entry.spec && std::ranges::count(specs, kernel, &Spec::name) == 0)
      specs.push_back(*entry.spec);
  }
  if (adopted == 0 && !table.entries.empty()) {
    throw UsageError(fmt::format("-tuning={} was made on {}, and has nothing for {}; run tune here",
                                 excerpt(settings.tuning), excerpt(table.entries.front().device),
                                 gpu ? gpu->name : host));
  }
  for (const auto& [backend, text] : choices) note_revision(context, backend, "tuning", text);
  context.notes.push_back(fmt::format("-tuning={} has {} for this machine", settings.tuning,
                                      counted(adopted, "problem")));
}

void add_plugins(Context& context) {
  if (!context.flags.contains("backend")) return;
  Value& value = context.flags.at("backend");
  std::string names;
  for (const std::string& entry : read_settings({{"backend", value}}).backends) {
    if (std::ranges::count(context.extras.plugins, entry) > 0) continue;
    std::string name = entry;
    if (plugins::is_plugin(entry, context.backends)) {
      try {
        context.backends.push_back(plugins::open(entry, context.backends));
      } catch (const BadValue& complaint) {
        refuse(value, entry, complaint.what());
      }
      name = context.backends.back()->name;
      context.extras.plugins.push_back(entry);
      context.sources[name] = entry;
      const std::string file = plugins::file_of(entry);
      note_revision(context, name, "file", plugins::contents_of(file));
      note_revision(context, name, "libraries", plugins::dependencies_identity(file));
    }
    names += name + ',';
  }
  if (!context.extras.plugins.empty()) value.text = names.substr(0, names.size() - 1);
}

}  // namespace fmha
