#pragma once

#include "dispatch/instance.hpp"

namespace fmha::kernels::hopper {

inline constexpr uint32_t kFeatures = FMHA_FEATURE_NEGATIVE_SCALE | FMHA_FEATURE_SM_COUNT;

extern const Family kForwardFamily;
extern const Family kBackwardFamily;

}  // namespace fmha::kernels::hopper
