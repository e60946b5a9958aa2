#pragma once

#include "sliced/params.hpp"
#include "sm90/params.hpp"

namespace fmha::kernels::sliced {

// In the order in which the scores load them.
inline constexpr int kQ = 0, kK = 1, kDo = 2, kV = 3, kInputs = 4;

inline constexpr int kBoxRows = 64;

// What has no map is gathered row by row.
struct WgmmaParams : BackwardParams {
  bool maps_rows, maps_keys;
  sm90::TensorMap maps[kInputs];
};

}  // namespace fmha::kernels::sliced
