#include "cli/specs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "cli/progress.hpp"
#include "job/extras.hpp"
#include "program/errors.hpp"
#include "results/layout.hpp"
#include "results/remarks.hpp"
#include "sweep/spec_file.hpp"

namespace fmha::cli {

using compile::Build;
using compile::Builds;
using compile::Spec;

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
  if (!settings.tuning.empty()) adopt_tuning(table, gpu, settings, call, specs);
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
