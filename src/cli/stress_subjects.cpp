#include "cli/stress_subjects.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "cli/selection.hpp"
#include "cli/spec_file.hpp"
#include "cli/specs.hpp"
#include "cli/stress_problems.hpp"
#include "cli/sweep.hpp"
#include "problem/text.hpp"
#include "results/layout.hpp"
#include "results/remarks.hpp"
#include "run/kernel_filter.hpp"

namespace fmha::cli {
namespace {

constexpr int kHostTiles = 2;
constexpr int kGpuTiles = 13;  // more than any pipeline has stages

std::vector<Subject> subjects_of(const compile::Builds& builds, const std::string& why_none_runs,
                                 const Invocation& call) {
  const std::uint64_t seed = draw_seed();
  const fmha_backend* const native = find_backend("native", call.backends);
  const std::vector<fmha_kernel_info> kernels = list_kernels(*native);
  std::vector<Subject> subjects;
  for (const compile::Build& build : builds.each) {
    Subject& subject =
        subjects.emplace_back(Subject{native, build.spec.name, build.kernel.architecture});
    if (!build.succeeded()) {
      const bool failed = build.state == compile::Build::State::kFailed;
      subject.foregone = without_running(failed ? Verdict::kFail : Verdict::kSkip, "not built");
    } else if (!why_none_runs.empty()) {
      subject.foregone = without_running(Verdict::kSkip, why_none_runs);
    } else {
      const fmha_kernel_info& kernel =
          *std::ranges::find(kernels, subject.kernel, &fmha_kernel_info::name);
      subject.problems =
          expand(stress_problems(kernel, kGpuTiles, native->abilities), call.flags, seed);
      subject.problems.push_back(expand(timed_problem(kernel), call.flags, seed).front());
      subject.timed = true;
    }
  }
  return subjects;
}

}  // namespace

Outcome without_running(Verdict verdict, const std::string& reason) {
  return {.verdict = verdict, .remarks = wrap(kIndent, reason)};
}

std::vector<Subject> choose_subjects(const Invocation& call, const Settings& settings,
                                     isolate::Supervisor& supervisor) {
  const std::uint64_t seed = draw_seed();
  const std::string filter = settings.run.kernel_filter.value_or("");
  std::vector<Subject> subjects;
  for (const fmha_backend* backend : named_or_all(settings.backends, call.backends)) {
    const bool is_plugin = call.sources.contains(backend->name);
    const std::vector<fmha_kernel_info> kernels = is_plugin && list_kernels(*backend).empty()
                                                      ? presumed_kernels()
                                                      : matching_kernels(*backend, filter);
    if (kernels.empty()) continue;
    const Availability state = supervisor.probe(*backend);
    for (const fmha_kernel_info& kernel : kernels) {
      const int tiles = backend->memory == FMHA_HOST_MEMORY ? kHostTiles : kGpuTiles;
      Suite suite = stress_problems(kernel, tiles, backend->abilities);
      if (is_plugin) std::ranges::move(plain_sets(kernel, tiles), std::back_inserter(suite.sets));
      subjects.push_back({backend, kernel.name, kernel.architecture,
                          expand(suite, call.flags, seed), std::nullopt, is_plugin});
      if (!state.available) subjects.back().foregone = without_running(Verdict::kSkip, state.note);
    }
  }
  std::stable_partition(subjects.begin(), subjects.end(),
                        [](const Subject& one) { return !one.foregone; });
  if (settings.num_kernels && *settings.num_kernels < std::ssize(subjects)) {
    subjects.resize(*settings.num_kernels);
  }
  return subjects;
}

std::vector<Subject> compile_subjects(Invocation& call, const Settings& settings) {
  if (call.flags.contains("backend") && lower_case(call.flags.at("backend").text) != "native") {
    const Value& value = call.flags.at("backend");
    refuse(value, value.text, "does not go with -specs, whose kernels are native's; leave one out");
  }
  const std::vector<compile::Spec> specs = choose_specs(load_specs(settings.specs), settings);
  if (specs.empty()) return {};
  const std::optional<DeviceFacts> gpu = find_gpu(call, settings);
  const compile::Architecture architecture = settings.arch ? *settings.arch
                                             : gpu         ? architecture_of(*gpu)
                                                           : compile::usual_architecture();
  std::ostream& out = call.console.out;
  out << spec_table(specs) << '\n' << std::flush;
  const compile::Builds builds = build_specs(specs, architecture, settings, call.console);
  out << build_table(builds, settings.verbose) << '\n'
      << build_summary(builds, architecture) << '\n';

  if (!gpu) return subjects_of(builds, "there is no GPU to run it on", call);
  if (architecture.name != gpu->arch && architecture.name != gpu->arch + 'a') {
    return subjects_of(
        builds, fmt::format("it is for {}, and the GPU is {}", architecture.name, gpu->arch), call);
  }
  add_builds(call, builds);
  return subjects_of(builds, "", call);
}

}  // namespace fmha::cli
