#pragma once

#include "run/run.hpp"

namespace fmha {

// While it lives, a supervisor blames a crash or a hang on the suspect.
class SuspectScope {
 public:
  SuspectScope(const RunOptions& options, const Suspect& suspect) : options_(options) {
    name(options, suspect);
  }
  SuspectScope(const SuspectScope&) = delete;
  SuspectScope& operator=(const SuspectScope&) = delete;
  ~SuspectScope() { name(options_, {}); }

  static void name(const RunOptions& options, const Suspect& suspect) {
    if (options.on_suspect) options.on_suspect(suspect);
  }

 private:
  const RunOptions& options_;
};

}  // namespace fmha
