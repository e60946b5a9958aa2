#pragma once

#include "fmha/backend.h"

namespace fmha::selftest {

// Its name where a backend's is due.
inline constexpr const char* kSimulated = "simulated";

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

// A flash kernel on the host: P and dS in the inputs' type, fp32 sums, an online softmax over
// tiles. It takes what the cpu backend takes but for a KV cache, and is honest with Flaw::kNone.
void simulate_forward(const fmha_problem& problem, const fmha_buffers& buffers, Flaw flaw);
void simulate_backward(const fmha_problem& problem, const fmha_buffers& buffers, Flaw flaw);

}  // namespace fmha::selftest
