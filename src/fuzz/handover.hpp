#pragma once

#include "fuzz/case.hpp"
#include "fuzz/dice.hpp"

namespace fmha::fuzzing {

// Adds to a finished recipe how the backend is handed it: -lengths and its bounds, -qkv_packed and
// -align. Only what is valid and within the backend's abilities is added.
void draw_handover(Recipe& recipe, const fmha_backend& backend, Dice& dice);

}  // namespace fmha::fuzzing
