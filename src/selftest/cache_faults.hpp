// Faults around a backend that has a KV cache.
#pragma once

#include "selftest/launch_buffers.hpp"

namespace fmha::selftest {

// One page of the first sequence is the second's.
void read_a_wrong_page(LaunchBuffers& launch);

// The second sequence has the first one's page after the shared ones too.
void share_a_page_too_many(LaunchBuffers& launch);

// The two sequences append as many keys as the other should.
void swap_counts_of_new_keys(LaunchBuffers& launch);

// The new values go into an 8-bit cache as they are.
void append_without_scale(LaunchBuffers& launch);

// Q or the new keys are turned by the angles of the next position.
void turn_one_too_far(LaunchBuffers& launch, Role role);

// These attend to the right keys, and only then leave the cache wrong.
void forget_to_append(LaunchBuffers& launch, Role role);
void append_one_row_early(LaunchBuffers& launch);

}  // namespace fmha::selftest
