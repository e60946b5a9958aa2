#pragma once

#include "portable/params.hpp"
#include "sm90/params.hpp"

namespace fmha::kernels::portable {

struct TmaParams : Params {
  sm90::TensorMap q_map, k_map, v_map;
};

}  // namespace fmha::kernels::portable
