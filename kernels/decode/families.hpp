#pragma once

#include "dispatch/instance.hpp"

namespace fmha::kernels::decode {

extern const Family kFamily;

constexpr uint32_t features_of(fmha_type type) {
  return FMHA_FEATURE_SEQUENCES | FMHA_FEATURE_BIAS | FMHA_FEATURE_ALIBI | FMHA_FEATURE_SOFT_CAP |
         FMHA_FEATURE_DROPOUT | FMHA_FEATURE_NEGATIVE_SCALE | FMHA_FEATURE_SM_COUNT |
         FMHA_FEATURE_SPLITS | FMHA_FEATURE_CACHE | (type == FMHA_BF16 ? FMHA_FEATURE_WIDENS : 0);
}

}  // namespace fmha::kernels::decode
