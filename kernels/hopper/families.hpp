#pragma once

#include "dispatch/instance.hpp"

namespace fmha::kernels::hopper {

extern const Family kForwardFamily;
extern const Family kBackwardFamily;

}  // namespace fmha::kernels::hopper
