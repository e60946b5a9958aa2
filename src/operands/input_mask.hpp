// What the file of -load hides: by an attn_mask of booleans, by -inf in a bias, or by lists.
#pragma once

#include "operands/input_file.hpp"

namespace fmha {

// Makes the file's booleans the pattern of a valid problem. One that -mask spells stays if they
// agree with it, as a dump's do. Otherwise it gives way, or if `is_given` by the user is refused.
void adopt_mask(InputFile& file, bool is_given, Problem& problem);

// Of a problem whose shapes are right. Empty if it takes no mask, bias or lists from the file.
std::optional<ScoreCensus> loaded_census(InputFile& file, const Problem& problem);

}  // namespace fmha
