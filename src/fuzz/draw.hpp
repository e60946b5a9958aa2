#pragma once

#include <cstdint>

#include "fuzz/case.hpp"

namespace fmha::fuzzing {

// Which draw is meant. Nothing that ran before has a say in it.
struct Ticket {
  std::uint64_t seed = 0;
  std::int64_t number = 0;  // of the target's cases; every fourth has more tiles than it has SMs
  int attempt = 0;          // after each refusal the case is drawn again, and plainer
};

// Pins that clash with each other or with what is drawn give a case that is unfit.
Case draw_case(const Target& target, const Pins& pins, Ticket ticket, const Focus& focus = {});

}  // namespace fmha::fuzzing
