// Faults around a backend that has a KV cache.
#pragma once

#include "selftest/launch_buffers.hpp"

namespace fmha::selftest {

// One page of the first sequence is the second's.
void read_a_wrong_page(LaunchBuffers& launch);

// Q or the new keys are turned by the angles of the next position.
void turn_one_too_far(LaunchBuffers& launch, Role role);

// These attend to the right keys, and only then leave the cache wrong.
void forget_to_append(LaunchBuffers& launch, Role role);
void append_one_row_early(LaunchBuffers& launch);

}  // namespace fmha::selftest
