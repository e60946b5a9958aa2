// The simulated kernel behind the backend interface.
#pragma once

#include "fmha/backend.h"
#include "selftest/simulated/flaw.hpp"

namespace fmha::selftest {

// Its name where a backend's is due.
inline constexpr const char* kSimulated = "simulated";

// They take what the cpu backend takes but for a KV cache, and are honest with Flaw::kNone.
void simulate_forward(const fmha_problem& problem, const fmha_buffers& buffers, Flaw flaw);
void simulate_backward(const fmha_problem& problem, const fmha_buffers& buffers, Flaw flaw);

}  // namespace fmha::selftest
