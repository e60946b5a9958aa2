#include "tampered.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <stdexcept>

namespace fmha::testing {
namespace {

// The C interface has no context pointer, so each live object takes a slot with its own functions.
std::array<Tampered*, 2> slots{};

struct State {
  Tampered& owner;
  fmha_problem problem;
  fmha_plan* honest;
  int launches;
};

fmha_status report(const std::exception& error, fmha_status status, fmha_message* message) {
  std::snprintf(message->text, sizeof message->text, "%s", error.what());
  return status;
}

template <int Slot>
int kernel_info(std::size_t index, fmha_kernel_info* info) {
  const Tampered& owner = *slots[Slot];
  if (owner.kernels.empty()) return owner.honest->kernel_info(index, info);
  if (index >= owner.kernels.size()) return 0;
  *info = owner.kernels[index];
  return 1;
}

template <int Slot>
fmha_status prepare(const fmha_problem* given, const fmha_options* options, fmha_plan** plan,
                    fmha_plan_info* info, fmha_message* message) {
  Tampered& owner = *slots[Slot];
  fmha_problem problem = *given;
  fmha_options passed_on = *options;
  const auto listed = std::ranges::find_if(owner.kernels, [&](const fmha_kernel_info& kernel) {
    return options->kernel != nullptr && std::string(kernel.name) == options->kernel;
  });
  try {
    owner.on_prepare(problem);
    if (listed != owner.kernels.end()) {
      if (listed->d < problem.d) throw std::runtime_error("too narrow");
      passed_on.kernel = nullptr;
    }
  } catch (const std::exception& refusal) {
    return report(refusal, FMHA_UNSUPPORTED, message);
  }
  fmha_plan* honest = nullptr;
  const fmha_status status = owner.honest->prepare(&problem, &passed_on, &honest, info, message);
  if (status != FMHA_OK) return status;
  if (listed != owner.kernels.end()) info->kernel = listed->name;
  if (owner.own_dropout) info->own_dropout = 1;
  info->workspace_bytes += owner.extra_workspace;
  *plan = reinterpret_cast<fmha_plan*>(new State{owner, problem, honest, 0});
  return FMHA_OK;
}

fmha_status run(fmha_plan* plan, const fmha_buffers* buffers, void* stream, fmha_message* message) {
  State& state = *reinterpret_cast<State*>(plan);
  const auto honest_run = [&](void* on) {
    fmha_message reason{};
    if (state.owner.honest->run(state.honest, buffers, on, &reason) != FMHA_OK) {
      throw std::runtime_error(reason.text);
    }
  };
  try {
    state.owner.on_launch({state.problem, *buffers, stream, state.launches++, honest_run});
    return FMHA_OK;
  } catch (const std::exception& error) {
    return report(error, FMHA_ERROR, message);
  }
}

void report_runs(const fmha_plan* plan, fmha_message* message) {
  std::snprintf(message->text, sizeof message->text, "%d launches",
                reinterpret_cast<const State*>(plan)->launches);
}

void release(fmha_plan* plan) {
  const State* state = reinterpret_cast<State*>(plan);
  state->owner.honest->release(state->honest);
  delete state;
}

}  // namespace

Tampered::Tampered(const fmha_backend* honest) : backend(*honest), honest(honest) {
  const auto slot = std::ranges::find(slots, nullptr) - slots.begin();
  slots.at(slot) = this;
  backend.name = "tampered";
  backend.kernel_info = slot == 0 ? kernel_info<0> : kernel_info<1>;
  backend.prepare = slot == 0 ? prepare<0> : prepare<1>;
  backend.run = run;
  backend.release = release;
  backend.report = report_runs;
}

Tampered::~Tampered() { *std::ranges::find(slots, this) = nullptr; }

}  // namespace fmha::testing
