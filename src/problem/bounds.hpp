// Lengths in device memory: when a backend gets them so, and the bounds that its plan then holds.
#pragma once

#include <optional>
#include <string>

#include "problem/problem.hpp"

namespace fmha {

struct LengthBounds {
  std::int64_t queries, keys;  // of one sequence
  std::int64_t total_keys;
};

// Those of the flags, or else the least that hold the lengths. None is 0.
LengthBounds length_bounds(const Problem& problem);

// The flag, with its value, that leaves a backend no other way than lengths in device memory.
std::optional<std::string> flag_forcing_device_lengths(const Problem& problem);

// Whether a backend that takes lengths in device memory gets them there.
bool offers_device_lengths(const Problem& problem);

// Why -lengths or a bound does not fit a problem whose lengths are valid.
std::optional<std::string> why_bounds_clash(const Problem& problem);

}  // namespace fmha
