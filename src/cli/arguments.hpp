#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sweep/flags.hpp"

namespace fmha::cli {

struct Arguments {
  Flags flags;
  std::vector<std::string> files;
  std::optional<std::string> help;  // what it is wanted on; may be empty
  bool version = false;
};

// `words` are those after the program's name and the subcommand. Where the subcommand
// `takes_files`, they are the words that belong to no flag and all after "--". Throws UsageError.
Arguments parse_arguments(std::vector<std::string> words, bool takes_files = false);

}  // namespace fmha::cli
