#pragma once

#include <map>
#include <string>
#include <vector>

#include "isolate/supervisor.hpp"
#include "sweep/flags.hpp"

namespace fmha {

using isolate::Backends;

// What a command works with: its flags, and the backends and kernels that they have brought in.
struct Context {
  const std::vector<std::string>& command;
  Flags flags;
  Backends backends;
  isolate::Extras extras = {};
  std::map<std::string, std::string> sources = {};  // each plugin's entry of -backend, by its name
  // By backend, digests of the files that shape it, so that -resume and merge see a change.
  std::map<std::string, std::string> revisions = {};
  isolate::Tuning tuning = {};
  std::vector<std::string> notes = {};  // for the run's record
};

}  // namespace fmha
