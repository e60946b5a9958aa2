#pragma once

#include <cuda.h>

#include "portable/params.hpp"

namespace fmha::kernels::portable {

struct TmaParams : Params {
  CUtensorMap q_map, k_map, v_map;
};

}  // namespace fmha::kernels::portable
