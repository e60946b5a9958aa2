#pragma once

#include "base/element.hpp"
#include "hopper/params.hpp"
#include "runtime/instance.hpp"

namespace fmha::kernels::hopper {

extern const Family kForwardFamily;
extern const Family kPagedFamily;
extern const Family kBackwardFamily;
extern const Family kTwoPassFamily;
namespace sliding {
extern const Family kForwardFamily;
extern const Family kBackwardFamily;
}  // namespace sliding

inline constexpr uint32_t kPlainFeatures =
    FMHA_FEATURE_SEQUENCES | FMHA_FEATURE_SM_COUNT | FMHA_FEATURE_SINKS;

constexpr const Family* family_of(const ForwardTile& tile) {
  return tile.paged != 0 ? &kPagedFamily : &kForwardFamily;
}
constexpr const Family* family_of(const BackwardTile& /*tile*/) { return &kBackwardFamily; }
constexpr const Family* family_of(const TwoPassTile& /*tile*/) { return &kTwoPassFamily; }

template <class Tile>
FMHA_HOST_DEVICE constexpr uint32_t plain_features_of(const Tile& tile) {
  return kPlainFeatures | (tile.masked != 0 ? FMHA_FEATURE_MASKS : 0);
}

FMHA_HOST_DEVICE constexpr uint32_t features_of(Element type, const ForwardTile& tile) {
  if (tile.paged != 0) {
    return plain_features_of(tile) | FMHA_FEATURE_CACHE | FMHA_FEATURE_FP32_OUTPUT |
           FMHA_FEATURE_BATCH_INVARIANT | score_changes_of(tile) |
           (is_fp8(type) ? FMHA_FEATURE_HEAD_SCALES : 0) |
           (tile.widens != 0 ? FMHA_FEATURE_FP8_KV : 0);
  }
  return plain_features_of(tile) | (is_fp8(type) ? FMHA_FEATURE_V_COLUMNS : 0) |
         (tile.dropout != 0 ? FMHA_FEATURE_DROPOUT : 0) |
         (tile.general != 0 ? kVariantFeatures : 0);
}

FMHA_HOST_DEVICE constexpr uint32_t features_of(const BackwardTile& tile) {
  return plain_features_of(tile) | FMHA_FEATURE_NEGATIVE_SCALE |
         (tile.dropout != 0 ? FMHA_FEATURE_DROPOUT : 0) | score_changes_of(tile) |
         (tile.ordered != 0 ? FMHA_FEATURE_DETERMINISTIC : 0);
}

FMHA_HOST_DEVICE constexpr uint32_t features_of(const TwoPassTile& tile) {
  return plain_features_of(tile) | FMHA_FEATURE_DETERMINISTIC |
         (tile.general != 0 ? kVariantFeatures | FMHA_FEATURE_DBIAS : 0);
}

FMHA_HOST_DEVICE constexpr bool takes_patches(const ForwardTile& tile) {
  return takes_patches(tile.rows, tile.keys, features_of(Element::kBf16, tile));
}
FMHA_HOST_DEVICE constexpr bool takes_patches(const BackwardTile& tile) {
  return takes_patches(tile.rows, tile.keys, features_of(tile));
}

}  // namespace fmha::kernels::hopper
