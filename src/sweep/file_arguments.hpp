// The arguments of a captured call, such as causal and softmax_scale, as flags.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "operands/input_file.hpp"

namespace fmha {

// By flag. Each argument is a tensor, or else text in the metadata. Throws BadTensorFile.
std::map<std::string_view, std::string> read_call_arguments(InputFile& file);

}  // namespace fmha
