#pragma once

#include "portable/params.hpp"
#include "runtime/instance.hpp"

namespace fmha::kernels::decode {

extern const Family kFamily;

constexpr uint32_t features_of(Element type, const portable::Tile& tile) {
  constexpr uint32_t kPlain =
      FMHA_FEATURE_SEQUENCES | FMHA_FEATURE_SM_COUNT | FMHA_FEATURE_SPLITS | FMHA_FEATURE_CACHE;
  return kPlain | (tile.general != 0 ? kVariantFeatures : 0) |
         (widens(type, tile) ? FMHA_FEATURE_WIDENS : 0);
}

}  // namespace fmha::kernels::decode
