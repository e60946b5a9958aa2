// The files that describe the command line to other programs, made from its tables.
#pragma once

#include <string>

namespace fmha::manual {

std::string man_page();
std::string bash_completion();
std::string zsh_completion();

}  // namespace fmha::manual
