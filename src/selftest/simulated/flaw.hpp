#pragma once

namespace fmha::selftest {

// One mistake in the arithmetic of the simulated kernel. faults.cpp describes each.
enum class Flaw {
  kNone,

  kNarrowScores,
  kFiniteMask,
  kMaskBeforeCap,
  kOneMaskForAllHeads,

  kCountedPaddingKey,
  kMissedRescale,
  kNarrowOutputSum,
  kTruncatedOutput,
  kTruncatedWeights,
  kStaleStage,
  kPaddingTimesZero,
  kSumAfterDropout,
  kNoDropoutGain,
  kZeroOverZero,
  kLseInBase2,
  kNarrowLse,
  kPositiveEmptyLse,
  kWeightScaleInLse,
  kDroppedSplit,
  kUnscaledSplits,
  kEmptySplitNan,

  kNarrowKeySums,
  kTruncatedDs,
  kSkippedQueryTile,
  kUnscaledDk,
  kUndroppedDp,
  kNoCapSlope,
  kScaledDbias,
  kHiddenDbiasUnwritten,
  kUnscaledWeights,
};

}  // namespace fmha::selftest
