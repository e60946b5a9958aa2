#pragma once

#include "decode/families.hpp"
#include "portable/families.hpp"

namespace fmha::kernels::sliced {

extern const Family kBackwardFamily;
extern const Family kWgmmaFamily;

inline constexpr uint32_t kOwnFeatures = FMHA_FEATURE_V_IN_K | FMHA_FEATURE_TOPK;

constexpr uint32_t forward_features_of(Element type, const portable::Tile& tile) {
  return decode::features_of(type, tile) | kOwnFeatures |
         (type == Element::kBf16 ? FMHA_FEATURE_FP8_LATENT : 0);
}

constexpr uint32_t backward_features_of(Element type, const portable::Tile& tile) {
  return portable::features_of(type, tile) | kOwnFeatures;
}

}  // namespace fmha::kernels::sliced
