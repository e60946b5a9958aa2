// What a case may have beyond a plain batch. Each is drawn, counted, and may be a campaign's focus.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fmha/backend.h"
#include "problem/problem.hpp"

namespace fmha::fuzzing {

// One that stands for a feature has its bit, and is named here only if some draw must ask for it.
enum class Trait : std::uint64_t {
  kSequences = FMHA_FEATURE_SEQUENCES,
  kBias = FMHA_FEATURE_BIAS,
  kAlibi = FMHA_FEATURE_ALIBI,
  kDropout = FMHA_FEATURE_DROPOUT,
  kDeterministic = FMHA_FEATURE_DETERMINISTIC,
  kVColumns = FMHA_FEATURE_V_COLUMNS,
  kNegativeScale = FMHA_FEATURE_NEGATIVE_SCALE,
  kFewSms = FMHA_FEATURE_SM_COUNT,
  kFp8 = FMHA_FEATURE_WIDENS,
  kSplits = FMHA_FEATURE_SPLITS,
  kPages = FMHA_FEATURE_CACHE,
  kAppend = FMHA_FEATURE_APPEND,
  kFp8Kv = FMHA_FEATURE_FP8_KV,
  kHeadScales = FMHA_FEATURE_HEAD_SCALES,
  kFineScales = FMHA_FEATURE_FINE_SCALES,
  kFp32Output = FMHA_FEATURE_FP32_OUTPUT,
  kBatchInvariant = FMHA_FEATURE_BATCH_INVARIANT,
  kSinks = FMHA_FEATURE_SINKS,
  kMasks = FMHA_FEATURE_MASKS,
  kVInK = FMHA_FEATURE_V_IN_K,
  kFp8Latent = FMHA_FEATURE_FP8_LATENT,
  kSlots = std::uint64_t{1} << 32,
  kRope,
  kUnevenAppend,
  kSharedPrefix,
  kChunks,
  kDecode
};

using Traits = std::set<Trait>;

// A case takes one entry, and then one trait of that.
using Focus = std::vector<std::vector<Trait>>;

// A decode case has no more queries than this in any sequence, and more keys in some.
inline constexpr std::int64_t kMostDecodeQueries = 16, kFewKeys = 64;

struct TraitInfo {
  Trait trait;
  std::uint32_t feature;  // the fmha_feature that a kernel needs for it, or 0
  std::string name;
  double odds;  // how often a case that may have it has it
  bool (*shows_in)(const Problem& problem, int sm_count);
  std::optional<fmha_direction> direction = {};
  // Where one flag gives it, whatever the others are: that flag, and the values to draw among.
  const char* flag = nullptr;
  std::vector<const char*> values = {};
};

std::span<const TraitInfo> all_traits();
const TraitInfo& info_of(Trait trait);

Traits traits_of(const Problem& problem, int sm_count);

// Whether no case can have that trait beside these.
bool clashes(Trait trait, const Traits& others);

bool takes(const fmha_kernel_info& kernel, Trait trait);

// Names, separated by commas; `inference` is all that only forward has. Throws BadValue.
Focus parse_focus(std::string_view text);

}  // namespace fmha::fuzzing
