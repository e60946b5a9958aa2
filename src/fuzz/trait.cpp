#include "fuzz/trait.hpp"

#include <algorithm>
#include <string>

#include "fmha/boundary.hpp"
#include "operands/roles.hpp"
#include "problem/text.hpp"
#include "run/interface.hpp"
#include "variant/features.hpp"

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

TraitInfo of_feature(fmha_feature bit, double odds, bool (*shows_in)(P, int),
                     const char* flag = nullptr, std::vector<const char*> values = {}) {
  const kernels::Feature& feature =
      *std::ranges::find(kernels::kFeatureTable, bit, &kernels::Feature::bit);
  TraitInfo info{static_cast<Trait>(bit), bit, feature.name, odds, shows_in, {}, flag,
                 std::move(values)};
  std::ranges::replace(info.name, '_', '-');
  if (!feature.applies_to(FMHA_BACKWARD)) info.direction = FMHA_FORWARD;
  if (!feature.applies_to(FMHA_FORWARD)) info.direction = FMHA_BACKWARD;
  return info;
}

std::vector<TraitInfo> make_traits() {
  return {
      of_feature(FMHA_FEATURE_SEQUENCES, 0.45, [](P p, int) { return has_sequences(p); }),
      of_feature(FMHA_FEATURE_SINKS, 0.25, [](P p, int) { return p.init_sink; }, "init_sink",
                 {"1"}),
      of_feature(FMHA_FEATURE_MASKS, 0.35,
                 [](P p, int) { return p.mask.pattern != Pattern::kNone || p.mask.sink_keys > 0; }),
      {Trait::kChunks, FMHA_FEATURE_MASKS, "chunks", 0.15, [](P p, int) { return p.chunk > 0; }},
      of_feature(FMHA_FEATURE_BIAS, 0.3, [](P p, int) { return is_elementwise(p.bias); }),
      of_feature(FMHA_FEATURE_ALIBI, 0.25, [](P p, int) { return has_alibi(p); }),
      of_feature(FMHA_FEATURE_SOFT_CAP, 0.25, [](P p, int) { return p.logits_soft_cap > 0; },
                 "logits_soft_cap", {"0.5", "2", "5", "30", "50"}),
      of_feature(FMHA_FEATURE_DROPOUT, 0.25, [](P p, int) { return p.p_drop > 0; }),
      of_feature(FMHA_FEATURE_DETERMINISTIC, 0.3, [](P p, int) { return p.deterministic; }),
      of_feature(FMHA_FEATURE_V_COLUMNS, 0.2, [](P p, int) { return p.v_by_columns; }),
      of_feature(FMHA_FEATURE_NEGATIVE_SCALE, 0.15, [](P p, int) { return p.scale < 0; }),
      of_feature(FMHA_FEATURE_SM_COUNT, 0.25, [](P, int sm_count) { return sm_count > 0; }),
      of_feature(FMHA_FEATURE_WIDENS, 0.35, [](P p, int) { return is_8_bit(p.prec); }),
      of_feature(FMHA_FEATURE_SPLITS, 0.25, [](P p, int) { return p.num_splits > 1; }),
      of_feature(FMHA_FEATURE_CACHE, 0.25, [](P p, int) { return p.page_block_size > 0; }),
      {Trait::kSlots, FMHA_FEATURE_CACHE, "slots", 0.15, [](P p, int) { return p.cache_batch_idx; },
       FMHA_FORWARD},
      of_feature(FMHA_FEATURE_APPEND, 0.2, [](P p, int) { return p.s_knew != 0; }),
      {Trait::kRope, FMHA_FEATURE_APPEND, "rope", 0.1, [](P p, int) { return p.rotary_dim > 0; },
       FMHA_FORWARD},
      {Trait::kUnevenAppend, FMHA_FEATURE_APPEND, "uneven-append", 0.1,
       [](P p, int) { return !p.seqlens_knew.empty(); }, FMHA_FORWARD},
      {Trait::kSharedPrefix, FMHA_FEATURE_CACHE, "shared-prefix", 0.1,
       [](P p, int) { return p.shared_prefix > 0; }, FMHA_FORWARD},
      of_feature(FMHA_FEATURE_FP8_KV, 0.2, [](P p, int) { return has_fp8_kv(p); }),
      of_feature(FMHA_FEATURE_HEAD_SCALES, 0.25,
                 [](P p, int) { return p.scaling == Scaling::kHead; }),
      of_feature(
          FMHA_FEATURE_FINE_SCALES, 0.35,
          [](P p, int) { return p.scaling == Scaling::kBlock || p.scaling == Scaling::kPage; }),
      of_feature(FMHA_FEATURE_FP32_OUTPUT, 0.2,
                 [](P p, int) { return p.prec == Precision::kFp8Fp32; }),
      of_feature(FMHA_FEATURE_BATCH_INVARIANT, 0.15, [](P p, int) { return p.batch_invariant; },
                 "batch_invariant", {"1"}),
      of_feature(FMHA_FEATURE_V_IN_K, 0.2, [](P p, int) { return p.v_in_k; }, "v_in_k", {"1"}),
      of_feature(FMHA_FEATURE_TOPK, 0.2, [](P p, int) { return p.topk > 0; }, "topk",
                 {"1", "2", "7", "16", "33", "63", "64", "65", "128", "300"}),
      of_feature(FMHA_FEATURE_FP8_LATENT, 0.2, [](P p, int) { return p.fp8_latent; }),
      {Trait::kDecode, 0, "decode", 0.1, is_decode, FMHA_FORWARD}};
}

[[noreturn]] void refuse_word(std::string_view word) {
  std::vector<std::string> names;
  for (const TraitInfo& info : all_traits()) names.emplace_back(info.name);
  names.emplace_back(kInference);
  throw BadValue("has '" + excerpt(word) + "', which is no feature; use " + alternatives(names));
}

}  // namespace

std::span<const TraitInfo> all_traits() {
  static const std::vector<TraitInfo> all = make_traits();
  return all;
}

const TraitInfo& info_of(Trait trait) {
  return *std::ranges::find(all_traits(), trait, &TraitInfo::trait);
}

Traits traits_of(const Problem& problem, int sm_count) {
  const fmha_direction direction = to_interface(problem.direction);
  Traits traits;
  for (const TraitInfo& info : all_traits()) {
    if (info.direction.value_or(direction) == direction && info.shows_in(problem, sm_count)) {
      traits.insert(info.trait);
    }
  }
  return traits;
}

bool clashes(Trait trait, const Traits& others) {
  constexpr std::pair<Trait, Trait> kRivals[] = {{Trait::kBias, Trait::kAlibi},
                                                 {Trait::kFp8, Trait::kFp8Kv},
                                                 {Trait::kHeadScales, Trait::kFineScales},
                                                 {Trait::kHeadScales, Trait::kSharedPrefix},
                                                 {Trait::kChunks, Trait::kSharedPrefix},
                                                 {Trait::kDropout, Trait::kBatchInvariant},
                                                 {Trait::kVInK, Trait::kVColumns},
                                                 {Trait::kFp8Latent, Trait::kVColumns},
                                                 {Trait::kFp8Latent, Trait::kFp8},
                                                 {Trait::kFp8Latent, Trait::kFp8Kv},
                                                 {Trait::kFp8Latent, Trait::kAppend},
                                                 {Trait::kFp8Latent, Trait::kUnevenAppend}};
  return std::ranges::any_of(kRivals, [&](const auto& pair) {
    return (pair.first == trait && others.contains(pair.second)) ||
           (pair.second == trait && others.contains(pair.first));
  });
}

bool takes(const fmha_kernel_info& kernel, Trait trait) {
  if (trait == Trait::kFp8 && backends::is_fp8(kernel.input_type)) return true;
  const TraitInfo& info = info_of(trait);
  return info.direction.value_or(kernel.direction) == kernel.direction &&
         (kernel.feature_bits & info.feature) == info.feature;
}

Focus parse_focus(std::string_view text) {
  const std::string words = lower_case(text);
  Focus focus;
  for (const std::string_view word : split(words, ',')) {
    std::vector<Trait>& traits = focus.emplace_back();
    for (const TraitInfo& info : all_traits()) {
      if (word == info.name || (word == kInference && info.direction == FMHA_FORWARD)) {
        traits.push_back(info.trait);
      }
    }
    if (traits.empty()) refuse_word(word);
  }
  return focus;
}

}  // namespace fmha::fuzzing
