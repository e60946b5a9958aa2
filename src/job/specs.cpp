#include "job/specs.hpp"

#include <fmt/core.h>

#include "job/selection.hpp"
#include "job/supervision.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "run/kernel_filter.hpp"

namespace fmha {

std::vector<compile::Spec> choose_specs(std::vector<compile::Spec> specs,
                                        const Settings& settings) {
  const auto matches = name_filter(settings.run.kernel_filter.value_or(""));
  std::erase_if(specs, [&](const compile::Spec& spec) { return !matches(spec.name); });
  if (settings.num_kernels && *settings.num_kernels < std::ssize(specs))
    specs.resize(*settings.num_kernels);
  return specs;
}

std::optional<DeviceFacts> find_gpu(const Context& context, const Settings& settings) {
  isolate::Policy policy = policy_for(context, settings, true);
  policy.extras = {};
  isolate::Supervisor supervisor(context.backends, policy);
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

void add_builds(Context& context, const compile::Builds& builds) {
  for (const compile::Build& build : builds.each) {
    if (build.succeeded()) context.extras.kernels.push_back(build.kernel);
  }
  isolate::add_kernels(context.backends, context.extras.kernels);
}

}  // namespace fmha
