// The whole program, as a function.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "fmha/backend.h"

namespace fmha::cli {

using Backends = std::vector<const fmha_backend*>;

struct Console {
  std::ostream& out;
  std::ostream& err;
  bool interactive = false;  // `err` is a terminal, and gets a progress bar
};

// `command` is the program's name and then its arguments. Returns the exit status.
int run(const std::vector<std::string>& command, const Backends& backends, const Console& console);

}  // namespace fmha::cli
