// The flags that a tensor file stands for.
#pragma once

#include <string>
#include <vector>

#include "operands/input_file.hpp"
#include "sweep/flags.hpp"

namespace fmha {

struct FileFlags {
  Flags flags;
  std::vector<std::string> choices;  // the names of those that no tensor's shape dictates
};

// The file that `given` names. Throws BadTensorFile or UsageError.
InputFile open_input(const Flags& given);

// Those of its metadata, and over them those of its tensors. `given` are the user's, which only
// settle what the file leaves open. Throws BadTensorFile or UsageError.
FileFlags flags_of(InputFile& file, const Flags& given);

}  // namespace fmha
