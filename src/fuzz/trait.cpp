#include "fuzz/trait.hpp"

#include <algorithm>
#include <string>

#include "fmha/boundary.hpp"
#include "problem/text.hpp"
#include "run/interface.hpp"
#include "run/roles.hpp"

namespace fmha::fuzzing {
namespace {

using P = const Problem&;

constexpr const char* kInference = "inference";

std::int64_t longest(const std::vector<std::int64_t>& lengths, std::int64_t otherwise) {
  return lengths.empty() ? otherwise : std::ranges::max(lengths);
}

bool is_decode(P p, int /*sm_count*/) {
  const std::int64_t queries = longest(p.seqlens_q, p.s);
  return queries > 0 && queries <= kMostDecodeQueries && longest(p.seqlens_k, p.s_k) > kFewKeys;
}

// In the order of Trait.
constexpr TraitInfo kTraits[] = {
    {Trait::kSequences, FMHA_FEATURE_SEQUENCES, "sequences", 0.45,
     [](P p, int) { return has_sequences(p); }},
    {Trait::kBias, FMHA_FEATURE_BIAS, "bias", 0.3, [](P p, int) { return is_elementwise(p.bias); }},
    {Trait::kAlibi, FMHA_FEATURE_ALIBI, "alibi", 0.25, [](P p, int) { return has_alibi(p); }},
    {Trait::kSoftCap, FMHA_FEATURE_SOFT_CAP, "soft-cap", 0.25,
     [](P p, int) { return p.logits_soft_cap > 0; }},
    {Trait::kDropout, FMHA_FEATURE_DROPOUT, "dropout", 0.25, [](P p, int) { return p.p_drop > 0; }},
    {Trait::kDeterministic, FMHA_FEATURE_DETERMINISTIC, "deterministic", 0.3,
     [](P p, int) { return p.deterministic; }, FMHA_BACKWARD},
    {Trait::kVColumns, FMHA_FEATURE_V_COLUMNS, "v-columns", 0.2,
     [](P p, int) { return p.v_by_columns; }},
    {Trait::kNegativeScale, FMHA_FEATURE_NEGATIVE_SCALE, "negative-scale", 0.15,
     [](P p, int) { return p.scale < 0; }},
    {Trait::kFewSms, FMHA_FEATURE_SM_COUNT, "few-sms", 0.25,
     [](P, int sm_count) { return sm_count > 0; }},
    {Trait::kFp8, FMHA_FEATURE_WIDENS, "fp8", 0.35, [](P p, int) { return is_8_bit(p.prec); }},
    {Trait::kSplits, FMHA_FEATURE_SPLITS, "splits", 0.25, [](P p, int) { return p.num_splits > 1; },
     FMHA_FORWARD},
    {Trait::kPages, FMHA_FEATURE_CACHE, "pages", 0.25,
     [](P p, int) { return p.page_block_size > 0; }, FMHA_FORWARD},
    {Trait::kSlots, FMHA_FEATURE_CACHE, "slots", 0.15, [](P p, int) { return p.cache_batch_idx; },
     FMHA_FORWARD},
    {Trait::kAppend, FMHA_FEATURE_APPEND, "append", 0.2, [](P p, int) { return p.s_knew != 0; },
     FMHA_FORWARD},
    {Trait::kRope, FMHA_FEATURE_APPEND, "rope", 0.1, [](P p, int) { return p.rotary_dim > 0; },
     FMHA_FORWARD},
    {Trait::kDecode, 0, "decode", 0.1, is_decode, FMHA_FORWARD}};

[[noreturn]] void refuse_word(std::string_view word) {
  std::vector<std::string> names;
  for (const TraitInfo& info : kTraits) names.emplace_back(info.name);
  names.emplace_back(kInference);
  throw BadValue("has '" + excerpt(word) + "', which is no feature; use " + alternatives(names));
}

}  // namespace

std::span<const TraitInfo> all_traits() { return kTraits; }

const TraitInfo& info_of(Trait trait) { return kTraits[static_cast<int>(trait)]; }

Traits traits_of(const Problem& problem, int sm_count) {
  const fmha_direction direction = to_interface(problem.direction);
  Traits traits;
  for (const TraitInfo& info : kTraits) {
    if (info.direction.value_or(direction) == direction && info.shows_in(problem, sm_count)) {
      traits.insert(info.trait);
    }
  }
  return traits;
}

bool takes(const fmha_kernel_info& kernel, Trait trait) {
  if (trait == Trait::kFp8 && backends::is_narrow(kernel.input_type)) return true;
  const TraitInfo& info = info_of(trait);
  return info.direction.value_or(kernel.direction) == kernel.direction &&
         (kernel.feature_bits & info.feature) == info.feature;
}

Focus parse_focus(std::string_view text) {
  const std::string words = lower_case(text);
  Focus focus;
  for (const std::string_view word : split(words, ',')) {
    std::vector<Trait>& traits = focus.emplace_back();
    for (const TraitInfo& info : kTraits) {
      if (word == info.name || (word == kInference && info.direction == FMHA_FORWARD)) {
        traits.push_back(info.trait);
      }
    }
    if (traits.empty()) refuse_word(word);
  }
  return focus;
}

}  // namespace fmha::fuzzing
