// What dispatch knows of a compiled kernel. configs/instances.json lists them.
#pragma once

#include <memory>
#include <span>

#include "fmha/backend.h"
#include "runtime/machine.hpp"
#include "runtime/plan.hpp"

namespace fmha::kernels {

struct Instance;

// The host side of one design of kernel, in one direction.
struct Family {
  const char* design;
  fmha_direction direction;
  int tier;  // a higher one is only for what the lower ones do not take

  // An estimate of the time, to compare the instances of a tier and head dim by.
  double (*cost)(const Instance& instance, const fmha_problem& problem, const Gpu& gpu);

  std::unique_ptr<Plan> (*plan)(const Instance& instance, const fmha_problem& problem,
                                const Gpu& gpu);
};

struct Description {
  const char* name;
  const char* architectures;  // that it was compiled for, with spaces between
  const char* never_run_on;   // those of them whose hardware it has not met
  fmha_type type;
  int head_dim;  // smaller ones are padded
  int rows;
  int keys;
  double speed;  // in its main loop, relative to the other instances of its family and head dim
};

struct Instance : Description {
  const Family* family;
  uint32_t features;  // of fmha_feature
  Kernel main;
  Kernel before = {};  // these three for backward only
  Kernel after = {};
  Kernel gather = {};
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

}  // namespace fmha::kernels
