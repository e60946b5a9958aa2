// The kernels that `stress` takes, each with its problems.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "compile/builder.hpp"
#include "job/context.hpp"
#include "sweep/settings.hpp"

namespace fmha::stressing {

enum class Verdict { kPass, kFail, kSkip };

struct Outcome {
  Verdict verdict = Verdict::kPass;
  std::size_t passed = 0;
  double worst_z = NAN;
  std::string remarks = {};
  double worst_error = NAN, ms = NAN, tflops = NAN;
};

struct Subject {
  const fmha_backend* backend;
  std::string kernel;
  std::string architecture = {};
  std::vector<Problem> problems = {};
  std::optional<Outcome> foregone = {};  // where it cannot run
  bool may_refuse = false;               // a plugin need not take all that our kernels do
  bool timed = false;                    // on its last problem
};

Outcome without_running(Verdict verdict, const std::string& reason);

// Those that can run come first, so that -num-kernels is not spent on skips.
std::vector<Subject> choose_subjects(const Context& context, const Settings& settings,
                                     isolate::Supervisor& supervisor);

// Those of `builds`, which the native backend must have been given unless none runs.
std::vector<Subject> compiled_subjects(const compile::Builds& builds,
                                       const std::string& why_none_runs, const Context& context);

}  // namespace fmha::stressing
