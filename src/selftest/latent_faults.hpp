// Faults in a V that lies in K, in lists of keys, and in the fp8 latent cache.
#pragma once

#include "selftest/launch_buffers.hpp"

namespace fmha::selftest {

void take_values_from_last_columns(LaunchBuffers& launch);

void end_lists_at_first_gap(LaunchBuffers& launch);
void clamp_indices(LaunchBuffers& launch);
void take_lists_for_sorted(LaunchBuffers& launch);
void leave_unlisted_keys(LaunchBuffers& launch);

void use_first_scale_of_each_row(LaunchBuffers& launch);
void use_exponents_of_scales(LaunchBuffers& launch);
void leave_out_rope_columns(LaunchBuffers& launch);

}  // namespace fmha::selftest
