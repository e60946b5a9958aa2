#pragma once

namespace fmha::selftest {

// One mistake in the arithmetic of the simulated kernel. faults.cpp describes each.
enum class Flaw {
  kNone,

  kFp8Scores,
  kFiniteMask,
  kMaskBeforeCap,
  kOneMaskForAllHeads,

  kCountedPaddingKey,
  kMissedRescale,
  kFp8OutputSum,
  kTruncatedOutput,
  kTruncatedWeights,
  kStaleStage,
  kPaddingTimesZero,
  kSumAfterDropout,
  kNoDropoutGain,
  kZeroOverZero,
  kLseInBase2,
  kFp8Lse,
  kPositiveEmptyLse,
  kWeightScaleInLse,
  kDroppedSplit,
  kUnscaledSplits,
  kEmptySplitNan,
  kSinkInEachSplit,
  kCappedSink,
  kBlindRowsWithoutSink,

  // Steps of rounding, which -allow excuses.
  kScaledQ,
  kScaledK,
  kRoundedSum,
  kCubicExp,
  kAllTruncated,

  kFp8KeySums,
  kTruncatedDs,
  kSkippedQueryTile,
  kUnscaledDk,
  kDvLeftOut,  // of dK, where V lies in K
  kDvOverDk,
  kUndroppedDp,
  kNoCapSlope,
  kScaledDbias,
  kHiddenDbiasUnwritten,
  kUnscaledWeights,

  // Only hard inputs show these.
  kClampedScores,
  kSmallMask,
  kAddedMask,
  kOverflowingTanh,

  kNoMaximum,
  kMaximumFromZero,
  kMaximumFromSmall,
  kInfiniteStart,
  kFirstMaximum,
  kTileMaximum,
  kLazySum,
  kSkippedLightTiles,
  kZeroMaximumAsEmpty,
  kUnshiftedLse,
  kSplitsWithoutMaximum,

  kUnshiftedWeights,
  kWeighedPadding,
  kFp16Delta,
  kClampedDs,
};

}  // namespace fmha::selftest
