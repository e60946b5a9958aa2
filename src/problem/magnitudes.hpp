// How large Q and K must be under the hard inputs that dictate the scores.
#pragma once

#include <optional>
#include <string>

#include "problem/place.hpp"

namespace fmha {

// Whether it is low, high, ramp or edges.
bool dictates_scores(Init init);

// The size of the channels of K that make the scores: a power of two, so that multiplying by it is
// exact, and such that those of Q are about as large.
double key_magnitude(const Problem& problem);

// Why the problem's precision or head dim cannot hold its -init.
std::optional<std::string> why_unrepresentable(const Problem& problem);

// The one that the mixed inputs let a query favour.
inline std::int64_t heavy_key(const Place& place) { return place.keys / 3; }

}  // namespace fmha
