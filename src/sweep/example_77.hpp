// The spellings of CUTLASS's example 77 that are more than another name for a flag.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "sweep/flags.hpp"

namespace fmha {

struct Translation {
  std::string_view spelling, flag;
  std::string (*translate)(std::string_view text);  // to the flag's value; throws BadValue
  Implies implies = Implies::kNothing;
  bool stands_alone = false;
};

std::span<const Translation> translations();
const Translation* find_translation(std::string_view spelling);  // null where there is none

// The defaults that those spellings bring, by flag. They depend on the rest of the `draft`, whose
// -s_k is spelled `keys`.
std::map<std::string_view, std::string> example_77_defaults(const Flags& flags,
                                                            const Problem& draft,
                                                            std::string_view keys);

}  // namespace fmha
