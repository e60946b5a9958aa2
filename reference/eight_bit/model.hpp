// What 8-bit inputs change in the rounding model of docs/internals/envelope.md.
//
// u is 2^-4 in e4m3 and 2^-3 in e5m2, t8 is 2^-10 and 2^-17, and eps is 2^-13. `last` keeps bf16's
// u and t. The formulas change so:
//
//   t        = t8 / the code that stands for P = 1      for P; off(P)^2 = floor
//   floor    in vO has min(rowmax(P), 2 w / sqrt(n)) for rowmax(P);  w = max(that code, 1)
//   tdS      = t8 B / 448                               in place of t max(1, 1 / c)
//   vdS      has vP once, not twice
//
//   short(a, b) = min(eps sqrt(d) A k / 3, 2 rests / sqrt(d))           signs that cancel
//               + min(eps d |a . b| cos(a, b)^2 / 8, rests / 4)         signs that agree
//               + eps A / 4                                             the accumulator itself
//       A     = max(|a . b|, 1.25 |a| |b| / sqrt(d)) + |a|_4 |b|_4      the sum's size on its way
//       k     = A / (A + 768 gm(a) gm(b))               gm: the geometric mean of the magnitudes
//       rests = sqrt((|a|^2 - |a|_4^2) (|b|^2 - |b|_4^2))
//   E0      += c short(q, k)
//   vdP     += (M short(dO, v))^2
//
//   known    = rowsum(dO * (rounded O - O))
//   vD       = max(rowsum(dO^2 * the variance of O's rounding), known^2) + short(dO, O)^2 +
//              rowsum(P * vdP)
//              and |known| + short(dO, O), with D's sign, takes the place of eD + alike
//
// Some errors do not average out. An element X of O, dQ, dK or dV sums n visible terms, each with a
// factor y from V, K, Q or dO. sigma is its value so far.
//
//   R     = sigma sqrt(3) / u                           the size of a sum whose signs cancel
//   m     = min(n, |sum(sign(y))| + sqrt(n) (1 + |X| / R))             in O at most 128
//   loss  = min(eps m / 12, 1) (|X| + 2 R) + lost |sum(y)| / 4
//   lost  = min(t rowmax(P), 4 w t / n, (1 - rowmax(P)) / n) in O;  c tdS in dQ;  0 in dK and dV
//   vX   += loss^2 + (C u X / 4)^2                      C is 1 in the gradients
//   vO   += (top sqrt(rowmax(P)) O)^2 + 4 min(2 L^2 sqrt(rowmax(P)), 1)^2 P mean(V^2)
//   vdQ  += (2^-29 c peak(K) peak(V) peak(dO))^2 ceil(n / 128) / 3
//   vdV  += (top mean(sqrt(rowmax(P))) dV)^2
//   vO   += max(max(u |O|, t8 scale)^2 / 3, (rounded O - O)^2)         an fp8 O only
//
// - The short sum and underflow always err towards 0. That cancels unless y has a mean, which the
//   sums over y detect. Then 4,096 terms lose about 9%.
// - dQ's sums may be fp16, under a scale that the tensors' peaks show to be safe. Their underflow
//   matters only where a sink leaves a row's keys almost no weight.
// - k. Products have few bits, so in Q K only those far below the sum lose any.
// - C says how far a row's P round one way: 1 for scores within some percent, 0 for spread ones. In
//   O a wave with the period of P's grid measures it.
// - top replaces rho: u under dropout or `-range_p`, where all rows' largest P can share an inexact
//   code; otherwise 0.
//
// Gain's leeway grows by `eps sqrt(n) / 2` on the small side, by
// `sum(min(want^2 / sigma^2, 1)) / W` for underflow, and by `top mean(sqrt(rowmax(P)))` in O and
// dV. An fp8 O adds the slope of rounding `want`. Inputs within u of integers count as such.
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
