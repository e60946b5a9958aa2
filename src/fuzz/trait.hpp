// What a case may have beyond a plain batch. Each is drawn, counted, and may be a campaign's focus.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "fmha/backend.h"
#include "problem/problem.hpp"

namespace fmha::fuzzing {

enum class Trait {
  kSequences,
  kBias,
  kAlibi,
  kSoftCap,
  kDropout,
  kDeterministic,
  kVColumns,
  kNegativeScale,
  kFewSms,
  kFp8,
  kSplits,
  kPages,
  kSlots,
  kAppend,
  kRope,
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
  const char* name;
  double odds;  // how often a case that may have it has it
  bool (*shows_in)(const Problem& problem, int sm_count);
  std::optional<fmha_direction> direction = {};
};

std::span<const TraitInfo> all_traits();
const TraitInfo& info_of(Trait trait);

Traits traits_of(const Problem& problem, int sm_count);

bool takes(const fmha_kernel_info& kernel, Trait trait);

// Names, separated by commas; `inference` is all that only forward has. Throws BadValue.
Focus parse_focus(std::string_view text);

}  // namespace fmha::fuzzing
