// The 8-bit conversions as the GPU does them. The pointers are to its memory.
#pragma once

#include "base/element.hpp"

namespace fmha::testing {

// Eight codes to a Piece, `count` times.
void widen_on_gpu(kernels::Element type, const void* codes, void* pieces, int count, void* stream);

// Each value to the first and last of four codes, with zeros between.
void round_on_gpu(kernels::Element type, const void* values, void* fours, int count, void* stream);

}  // namespace fmha::testing
