#include "cli/specs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "cli/errors.hpp"
#include "cli/progress.hpp"
#include "cli/selection.hpp"
#include "cli/supervision.hpp"
#include "problem/text.hpp"
#include "results/layout.hpp"
#include "results/remarks.hpp"
#include "run/kernel_filter.hpp"

namespace fmha::cli {

using compile::Build;
using compile::Builds;
using compile::Spec;

std::vector<Spec> choose_specs(std::vector<Spec> specs, const Settings& settings) {
  const auto matches = name_filter(settings.run.kernel_filter.value_or(""));
  std::erase_if(specs, [&](const Spec& spec) { return !matches(spec.name); });
  if (settings.num_kernels && *settings.num_kernels < std::ssize(specs))
    specs.resize(*settings.num_kernels);
  return specs;
}

std::optional<DeviceFacts> find_gpu(const Invocation& call, const Settings& settings) {
  isolate::Policy policy = policy_for(call, settings, true);
  policy.extras = {};
  isolate::Supervisor supervisor(call.backends, policy);
  check_devices(settings, supervisor.survey().gpu_count);
  return supervisor.survey().gpu;
}

compile::Architecture architecture_of(const DeviceFacts& gpu) {
  try {
    return compile::find_architecture(gpu.arch);
  } catch (const BadValue&) {
    throw Absent(fmt::format(
        "no kernel can be compiled for this GPU, {}; see docs/reference/architectures.md",
        gpu.arch));
  }
}

Builds build_specs(const std::vector<Spec>& specs, const compile::Architecture& architecture,
                   const Settings& settings, const Console& console) {
  if (specs.empty()) return {};
  Progress progress(console, specs.size());
  progress.show("compiling");
  const int workers =
      std::min(settings.workers.value_or(host_facts().processors), static_cast<int>(specs.size()));
  Builds builds = compile::build_all(specs, architecture, workers, [&] {
    progress.advance();
    progress.show("compiling");
  });
  progress.erase();
  if (!builds.cache_fault.empty()) console.err << wrap("note: ", builds.cache_fault);
  return builds;
}

void add_builds(Invocation& call, const Builds& builds) {
  for (const Build& build : builds.each) {
    if (build.succeeded()) call.extras.kernels.push_back(build.kernel);
  }
  isolate::add_kernels(call.backends, call.extras.kernels);
}

std::string spec_table(const std::vector<Spec>& specs) {
  std::vector<Cells> rows;
  for (const Spec& spec : specs) {
    const compile::Fields words = words_of(spec);
    Cells& row = rows.emplace_back(Cells{std::to_string(rows.size() + 1)});
    for (const char* key : {"family", "direction", "pipeline", "precision"})
      row.push_back(words.at(key));
    for (const char* key : {"head_dim", "value_dim", "rows", "keys", "depth", "stages"})
      row.push_back(std::to_string(spec[key]));
  }
  return format_table({{"spec"},
                       {"family", Align::kLeft},
                       {"dir", Align::kLeft},
                       {"pipeline", Align::kLeft},
                       {"prec", Align::kLeft},
                       {"d"},
                       {"d_v"},
                       {"rows"},
                       {"keys"},
                       {"depth"},
                       {"stages"}},
                      rows);
}

std::string build_table(const Builds& builds, bool verbose) {
  constexpr const char* kStates[] = {"built", "cached", "FAILED", "skipped"};
  std::vector<Column> columns = {{"spec"},
                                 {"kernel", Align::kLeft},
                                 {"seconds"},
                                 {"shared", Align::kRight, 9},
                                 {"build", Align::kLeft}};
  for (const Build& build : builds.each)
    columns[1].width = std::max(columns[1].width, build.spec.name.size());
  std::string text = format_titles(columns);
  std::size_t number = 0;
  for (const Build& build : builds.each) {
    text += format_row(
        columns, {std::to_string(++number), build.spec.name, fmt::format("{:.2f}", build.seconds),
                  build.shared_bytes > 0 ? format_bytes(build.shared_bytes) : "-",
                  kStates[static_cast<int>(build.state)]});
    if (!build.cause.empty()) text += wrap(kIndent, build.cause);
    if (verbose) text += build.log;
  }
  return text;
}

std::string build_summary(const Builds& builds, const compile::Architecture& architecture) {
  const auto count = [&](Build::State state) {
    return std::ranges::count(builds.each, state, &Build::state);
  };
  return wrap(
      "", fmt::format("{} for {} in {:.2f} s by {}: {} built, {} cached, {} failed, {} skipped",
                      counted(builds.each.size(), "spec"), architecture.name, builds.seconds,
                      builds.compiler, count(Build::State::kBuilt), count(Build::State::kCached),
                      count(Build::State::kFailed), count(Build::State::kNotForThisGpu)));
}

}  // namespace fmha::cli
