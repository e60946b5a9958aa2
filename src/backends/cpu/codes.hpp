// The 8-bit types, one number at a time.
#pragma once

#include <array>
#include <cstdint>

#include "fmha/backend.h"

namespace fmha::cpu {

const std::array<float, 256>& values_of_codes(fmha_type type);

// Ties go to even. Beyond the largest finite number, and for an infinity, it is that number's.
std::uint8_t nearest_code(fmha_type type, float x);

}  // namespace fmha::cpu
