#pragma once

#include "portable/params.hpp"
#include "runtime/instance.hpp"

namespace fmha::kernels::portable {

extern const Family kForwardFamily;
extern const Family kTmaForwardFamily;
extern const Family kBackwardFamily;

// TMA would bring in the NaN that may lie past a sequence.
constexpr uint32_t features_of(Element type, const Tile& tile) {
  constexpr uint32_t kPlain = FMHA_FEATURE_SEQUENCES | FMHA_FEATURE_DETERMINISTIC;
  constexpr uint32_t kGeneral = kPlain | kVariantFeatures | FMHA_FEATURE_V_COLUMNS |
                                FMHA_FEATURE_SM_COUNT | FMHA_FEATURE_DBIAS;
  if (tile.tma != 0) return 0;
  if (widens(type, tile)) return kGeneral | FMHA_FEATURE_WIDENS;
  return tile.general != 0 ? kGeneral : kPlain;
}

}  // namespace fmha::kernels::portable
