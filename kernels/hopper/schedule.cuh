#pragma once

#include "hopper/params.hpp"
#include "hopper/sync.cuh"

namespace fmha::kernels::hopper {

// The position in the tile order that the caller works on next; past the end when none is left.
// Each tile ends with one claim, so the counter wraps to zero with the launch's last and needs no
// clearing. A block's first position is its own index.
FMHA_DEVICE int claim_tile(const Schedule& schedule) {
  return static_cast<int>(gridDim.x + atomicInc(schedule.claimed, schedule.order.count() - 1));
}

}  // namespace fmha::kernels::hopper
