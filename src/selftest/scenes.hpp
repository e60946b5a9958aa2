// The problems that faults are planted in. Each has one feature, and as few heads as that needs.
#pragma once

#include <cstdint>

#include "problem/problem.hpp"

namespace fmha::selftest {

// Gain needs this many rows to tell a truncated P from chance, and a bias must fit in memory.
inline constexpr std::int64_t kLeastLength = 600;
inline constexpr std::int64_t kMostLength = 8192;
inline constexpr std::int64_t kLeastHeadDim = 16;
inline constexpr std::int64_t kMostHeadDim = 512;

inline constexpr int kRepeatedWarmUp = 1, kRepeatedSamples = 10;

enum class Scene {
  kPlain,
  kFewQueries,  // enough for the faults that need hard inputs
  kCausal,
  kWindow,
  kBlindRows,
  kGrouped,
  kDropout,
  kAlibi,
  kSoftCap,
  kBias,
  kSinks,
  kSinkKeys,
  kChunks,
  kPrefix,
  kAnswers,
  kNeighbours,
  kTree,
  kBlocks,
  kVInK,
  kTopk,
  kPacked,
  kDeviceLengths,
  kDeterministic,
  kSplit,
  kPaged,
  kAppend,
  kUnevenAppend,
  kSharedPrefix,
  kBatchInvariant,
  kRepeated,   // is timed, with kRepeatedWarmUp and kRepeatedSamples launches
  kFp8Cache,   // under 16-bit inputs
  kFp8Latent,  // under bf16
  kScaled,     // from here on they need 8-bit inputs
  kHeadScales,
  kBlockScales,
  kPageScales,
  kScaledOutput,  // needs an 8-bit O
  kFloatOutput,   // is -prec=fp8fp32 where fp8 is asked for
};

bool can_stage(Scene scene, Precision precision);

// The precision for which a scene's problem was made.
Precision staged_for(const Problem& problem);

// It takes s, d, the precision and the seed from `size`. The inputs are the default ones.
Problem problem_of(Scene scene, Direction direction, const Problem& size);

}  // namespace fmha::selftest
