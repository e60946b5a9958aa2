#pragma once

#include <string>
#include <vector>

#include "cli/flags.hpp"

namespace fmha::cli {

struct Arguments {
  Flags flags;
  bool help = false;
  bool version = false;
};

// `words` are those after the program's name and the subcommand. Throws UsageError.
Arguments parse_arguments(const std::vector<std::string>& words);

}  // namespace fmha::cli
