// What 8-bit inputs change in the rounding model of docs/internals/envelope.md.
//
// Both references work on the codes, with Q's and K's scales folded into the softmax's. Results
// become true values only at the very end.
#pragma once

#include "reference/setup.hpp"

namespace fmha::reference::eight_bit {

// The least code that stands for a weight of 1: in forward a row's largest, in backward the most
// that a softmax can give.
double weight_level(const Setup& setup, bool backward);

// Turns the envelope of bf16 into that of the 8-bit type, and fills in the profiles. `forward` is
// null for forward itself.
void adapt(Setup& setup, const Forward* forward);

// For 8-bit K and V under a 16-bit Q. Their codes are exact in its type, so little but the units
// changes.
void adapt_to_keys(Setup& setup);
void conclude_with_keys(const Setup& setup, Forward& result);  // the last step

// Fills in D and its errors for row `n` of Q.
void add_delta(const Setup& setup, const Forward& forward, Index n, QueryFacts& facts);

// The first step after the matrix products: adds the errors that do not average out.
void allow_for_losses(const Setup& setup, Forward& result);
void allow_for_losses(const Setup& setup, const Forward& forward, Backward& result);

// The last step: applies the scales, rounds an 8-bit O and adds to gain's leeway.
void conclude(const Setup& setup, Forward& result);
void conclude(const Setup& setup, const Forward& forward, Backward& result);

}  // namespace fmha::reference::eight_bit
