#pragma once

#include <memory>
#include <span>

#include "dispatch/instance.hpp"
#include "runtime/machine.hpp"
#include "runtime/plan.hpp"

namespace fmha::kernels {

// The host side of one design of kernel, in one direction.
struct Family {
  const char* design;
  fmha_direction direction;
  int tier;  // a higher one is only for what the lower ones do not take

  // An estimate of the time, to compare the instances of a tier and head dim by.
  double (*cost)(const Instance& instance, const fmha_problem& problem, const Gpu& gpu);

  std::unique_ptr<Plan> (*plan)(const Instance& instance, const fmha_problem& problem,
                                const Gpu& gpu);

  // Why it cannot take a problem whose features it has; empty if it can. May be null.
  std::string (*refusal)(const fmha_problem& problem) = nullptr;

  // Whether it goes before every tier on this problem. May be null.
  bool (*excels)(const fmha_problem& problem) = nullptr;
};

template <class Made>
std::unique_ptr<Plan> make_plan(const Instance& instance, const fmha_problem& problem,
                                const Gpu& gpu) {
  return std::make_unique<Made>(instance, problem, gpu);
}

using Instances = std::span<const Instance* const>;

// Generated. The first exists only in a build with GPU code.
Instances gpu_instances();
Instances emu32_instances();
Instances emu64_instances();

// The kernels that serve every instance. They are null where there is none.
struct CommonKernels {
  const Kernel* mover = nullptr;
  const Kernel* repairer = nullptr;
};

// Generated likewise.
CommonKernels gpu_common();
CommonKernels emu32_common();
CommonKernels emu64_common();

}  // namespace fmha::kernels
