// Draws the flags of 8-bit inputs, key splits and the KV cache.
#pragma once

#include "fuzz/dice.hpp"
#include "fuzz/draft.hpp"

namespace fmha::fuzzing {

void draw_precision(Draft& draft, Dice& dice);

// Of 8-bit inputs, once their kind is drawn.
void draw_scales(Draft& draft, Dice& dice);

// Splits, pages, slots and new keys, which come before the sizes.
void draw_cache(Draft& draft, Dice& dice);

// Once the head dim is drawn.
void draw_rotation(Draft& draft, Dice& dice);

// Once the lengths are: a count of new keys for each sequence, and a shared prefix.
void draw_step(Draft& draft, Dice& dice);

}  // namespace fmha::fuzzing
