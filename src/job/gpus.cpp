#include "job/gpus.hpp"

#include <fmt/core.h>

#include "job/supervision.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "results/layout.hpp"

namespace fmha {
namespace {

std::string describe(const std::optional<DeviceFacts>& gpu) {
  return gpu ? fmt::format("{} ({}, {} SMs)", gpu->name, gpu->arch, gpu->processors) : "absent";
}

}  // namespace

Gpus::Gpus(const Context& context, const Settings& settings, bool many_cases)
    : known_(context.backends),
      policy_(policy_for(context, settings, many_cases)),
      first_(known_, policy_) {}

std::string Gpus::open_the_rest(const Backends& backends) {
  if (on_host(backends)) {
    throw UsageError(
        fmt::format("-device=all, but -backend={} runs on the host; leave one of them out",
                    backends.front()->name));
  }
  const isolate::Survey& survey = first_.survey();
  isolate::Policy policy = policy_;
  for (policy.device = 1; policy.device < survey.gpu_count; ++policy.device) {
    const std::string other = describe(rest_.emplace_back(known_, policy).survey().gpu);
    if (other == describe(survey.gpu)) continue;
    throw UsageError(fmt::format(
        "-device=all needs GPUs of one kind, but 0 is {} and {} is {}; choose among them with "
        "CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES",
        describe(survey.gpu), policy.device, other));
  }
  return fmt::format("-device=all found {}{}", counted(rest_.size() + 1, "GPU"),
                     rest_.empty() ? "" : ", which share the host's cores and memory");
}

std::vector<isolate::Supervisor*> Gpus::supervisors() {
  std::vector<isolate::Supervisor*> all = {&first_};
  for (isolate::Supervisor& supervisor : rest_) all.push_back(&supervisor);
  return all;
}

std::vector<RunRecord> Gpus::records(const RunRecord& run) const {
  std::vector<RunRecord> all(rest_.size() + 1, run);
  for (std::size_t gpu = 0; gpu < all.size(); ++gpu) {
    for (std::string& flag : all[gpu].rerun_flags) {
      if (lower_case(flag) == "-device=all") flag = fmt::format("-device={}", gpu);
    }
  }
  return all;
}

}  // namespace fmha
