#pragma once

#include "sliced/params.hpp"
#include "sm90/params.hpp"

namespace fmha::kernels::sliced {

// In the order in which the scores load them.
inline constexpr int kQ = 0, kK = 1, kDo = 2, kV = 3, kInputs = 4;

FMHA_HOST_DEVICE constexpr bool is_of_keys(int input) { return input % 2 != 0; }

inline constexpr int kBoxRows = 64;

// What has no map is gathered row by row.
struct WgmmaParams : BackwardParams {
  bool maps_rows, maps_keys;
  sm90::TensorMap maps[kInputs];

  FMHA_HOST_DEVICE bool has_map(int input) const {
    return is_of_keys(input) ? maps_keys : maps_rows;
  }
};

}  // namespace fmha::kernels::sliced
