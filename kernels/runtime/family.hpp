#pragma once

#include <memory>

#include "runtime/instance.hpp"
#include "runtime/machine.hpp"
#include "runtime/plan.hpp"
#include "runtime/workspace.hpp"

namespace fmha::kernels {

// The host side of one design of kernel, in one direction. Its problems have no `sequences` on the
// host; see schedule/host_lengths.hpp.
struct Family {
  const char* design;
  fmha_direction direction;
  int tier;  // a higher one is only for what the lower ones do not take

  // An estimate of the time, to compare the instances of a tier and head dim by. In a family that
  // can excel it is in microseconds.
  double (*cost)(const Instance& instance, const fmha_problem& problem, const Gpu& gpu);

  std::unique_ptr<Plan> (*plan)(const Instance& instance, const fmha_problem& problem,
                                const Gpu& gpu, Workspace& workspace);

  // Why it cannot take a problem whose features it has; empty if it can. May be null.
  std::string (*refusal)(const fmha_problem& problem) = nullptr;

  // Whether it goes before every tier on this problem. Among several, the cost decides. May be
  // null.
  bool (*excels)(const fmha_problem& problem) = nullptr;

  bool masks_apart = false;  // see needs_form

  // Whether its cost also counts where another family excels, or has narrower head dims. May be
  // null.
  bool (*contends)(const fmha_problem& problem) = nullptr;
};

// Whether it follows a mask's form even under a band, for which it runs only by name.
inline bool needs_form(const Instance& instance) {
  return instance.family->masks_apart && (instance.features & FMHA_FEATURE_MASKS) != 0;
}

template <class Made>
std::unique_ptr<Plan> make_plan(const Instance& instance, const fmha_problem& problem,
                                const Gpu& gpu, Workspace& workspace) {
  return std::make_unique<Made>(instance, problem, gpu, workspace);
}

}  // namespace fmha::kernels
