// What dispatch knows of a compiled kernel. configs/instances.json lists them.
#pragma once

#include <memory>
#include <span>

#include "fmha/backend.h"
#include "runtime/launch.hpp"
#include "runtime/plan.hpp"

namespace fmha::kernels {

struct Instance;

// The host side of one design of kernel, in one direction.
struct Family {
  const char* architecture;
  int compute_capability;  // 90 for 9.0
  const char* features;
  fmha_direction direction;

  // Throws Unsupported with the reason. Types and head dims are dispatch's to check.
  void (*check)(const fmha_problem& problem);

  // An estimate of the time, to compare instances by.
  double (*cost)(const Instance& instance, const fmha_problem& problem, const Gpu& gpu);

  std::unique_ptr<Plan> (*plan)(const Instance& instance, const fmha_problem& problem,
                                const Gpu& gpu);
};

struct Instance {
  const char* name;
  const Family* family;
  fmha_type type;
  int head_dim;  // smaller ones are padded
  int rows;
  int keys;
  double speed;  // in its main loop, relative to the other instances of its head dim
  Kernel main;
  Kernel before;  // these three for backward only
  Kernel after;
  Kernel gather;
};

std::span<const Instance* const> all_instances();

}  // namespace fmha::kernels
