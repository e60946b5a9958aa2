// Changes to a problem's tensors whose effect on the answer is known, so that every launch can have
// inputs of its own under one reference. docs/reference/timing.md lists them.
#pragma once

#include <cstdint>
#include <vector>

#include "device/placement.hpp"
#include "operands/roles.hpp"

namespace fmha {

// The default is none.
struct Disguise {
  std::uint64_t seed = 0;
  bool mirrored = false;  // one Rearrangement leads only to a disguise that differs in this
  bool decoy = false;     // also changes the answer in ways that are not known

  bool operator==(const Disguise&) const = default;
};

// The part of a tensor that disguises change, where it has these strides.
StridedTensor disguised_part(const Problem& problem, Role role, std::byte* data,
                             const Strides& strides);

// For inputs, outputs and appended rows alike.
Placement placement_of(const Problem& problem, Role role, const Disguise& disguise);
Flips flips_of(const Problem& problem, Role role);

// The job for an input, as one job for each type that its rows hold.
std::vector<Rearrangement> by_type(const Problem& problem, Role role, const Rearrangement& whole);

}  // namespace fmha
