// The one list of what a kernel may or may not take. It needs no compiled code.
#pragma once

#include <cstdint>

#include "fmha/backend.h"
#include "variant/mask.hpp"

namespace fmha::kernels {

#ifdef FMHA_AT_RUN_TIME
// NVRTC would keep the table's functions. ptxas takes those for targets of any call, and then
// ignores setmaxnreg in a kernel that allocates tensor memory.
struct FeatureTest {
  template <class Test>
  constexpr FeatureTest(Test /*test*/) {}
};
#else
using FeatureTest = bool (*)(const fmha_problem& problem);
#endif

struct Feature {  // NOLINT(clang-analyzer-optin.performance.Padding): in the order of reading
  enum class Kind : uint8_t {
    kOther,
    kAddsToScore,  // x becomes x + t, where t does not depend on x
    kChangesScore  // in any other way
  };
  enum class Directions : uint8_t { kBoth, kForward, kBackward };

  fmha_feature bit;
  const char* name;
  char letter;          // in `list`
  const char* legend;   // of that letter
  const char* refusal;  // follows "no instance for"
  Kind kind;
  Directions directions;  // in which it means something

  // Null for the two that no problem tells: SM_COUNT is an option, and an fp8 problem needs WIDENS
  // only of a kernel of another type.
  FeatureTest is_needed;

  constexpr bool applies_to(fmha_direction direction) const {
    return directions != (direction == FMHA_FORWARD ? Directions::kBackward : Directions::kForward);
  }
};

// In the order of `list`.
inline constexpr Feature kFeatureTable[] = {
    {FMHA_FEATURE_SEQUENCES, "sequences", 'g', "group mode and padding",
     "sequences of their own lengths", Feature::Kind::kOther, Feature::Directions::kBoth,
     [](const fmha_problem& p) { return p.sequence_count > 0; }},
    {FMHA_FEATURE_BIAS, "bias", 'e', "-bias=e", "-bias=e", Feature::Kind::kAddsToScore,
     Feature::Directions::kBoth,
     [](const fmha_problem& p) { return p.bias_kind == FMHA_ELEMENTWISE_BIAS; }},
    {FMHA_FEATURE_DBIAS, "dbias", 'b', "-dbias", "-dbias", Feature::Kind::kOther,
     Feature::Directions::kBackward,
     [](const fmha_problem& p) { return p.write_dbias != 0 && p.direction == FMHA_BACKWARD; }},
    {FMHA_FEATURE_ALIBI, "alibi", 'a', "-bias=a", "-bias=a", Feature::Kind::kAddsToScore,
     Feature::Directions::kBoth, [](const fmha_problem& p) { return p.bias_kind == FMHA_ALIBI; }},
    {FMHA_FEATURE_SOFT_CAP, "soft_cap", 'c', "-logits_soft_cap", "-logits_soft_cap",
     Feature::Kind::kChangesScore, Feature::Directions::kBoth,
     [](const fmha_problem& p) { return p.soft_cap != 0; }},
    {FMHA_FEATURE_DROPOUT, "dropout", 'p', "-p_drop", "-p_drop", Feature::Kind::kOther,
     Feature::Directions::kBoth, [](const fmha_problem& p) { return p.drop_256ths != 0; }},
    {FMHA_FEATURE_DETERMINISTIC, "deterministic", 'd', "-deterministic", "-deterministic",
     Feature::Kind::kOther, Feature::Directions::kBackward,
     [](const fmha_problem& p) { return p.deterministic != 0 && p.direction == FMHA_BACKWARD; }},
    {FMHA_FEATURE_V_COLUMNS, "v_columns", 'v', "-vlayout=c", "-vlayout=c", Feature::Kind::kOther,
     Feature::Directions::kBoth,
     [](const fmha_problem& p) { return p.v.column != 1 && p.v_in_k == 0; }},
    {FMHA_FEATURE_NEGATIVE_SCALE, "negative_scale", 'n', "a negative -scale", "a negative -scale",
     Feature::Kind::kChangesScore, Feature::Directions::kBoth,
     [](const fmha_problem& p) { return p.scale < 0; }},
    {FMHA_FEATURE_SM_COUNT, "few_sms", 's', "-sm-count", "-sm-count", Feature::Kind::kOther,
     Feature::Directions::kBoth, nullptr},
    {FMHA_FEATURE_SPLITS, "splits", 'k', "-num_splits", "-num_splits", Feature::Kind::kOther,
     Feature::Directions::kForward, [](const fmha_problem& p) { return p.num_splits > 1; }},
    {FMHA_FEATURE_CACHE, "pages", 't', "pages and slots", "-page_block_size or -cache_batch_idx",
     Feature::Kind::kOther, Feature::Directions::kForward,
     [](const fmha_problem& p) { return p.cache_entries > 0; }},
    {FMHA_FEATURE_APPEND, "append", 'r', "-s_knew and -rotary_dim", "-s_knew or -rotary_dim",
     Feature::Kind::kOther, Feature::Directions::kForward,
     [](const fmha_problem& p) { return p.new_keys > 0 || p.rotary_dim > 0; }},
    {FMHA_FEATURE_WIDENS, "fp8", '8', "also fp8 inputs", "fp8 inputs", Feature::Kind::kOther,
     Feature::Directions::kBoth, nullptr},
    {FMHA_FEATURE_FP8_KV, "fp8_kv", 'w', "-kv_prec=fp8", "-kv_prec=fp8", Feature::Kind::kOther,
     Feature::Directions::kForward, [](const fmha_problem& p) { return p.fp8_kv != 0; }},
    {FMHA_FEATURE_HEAD_SCALES, "head_scales", 'h', "-qscale=ph", "-qscale=ph",
     Feature::Kind::kOther, Feature::Directions::kForward,
     [](const fmha_problem& p) { return p.scaling == FMHA_PER_HEAD; }},
    {FMHA_FEATURE_FINE_SCALES, "fine_scales", 'q', "-qscale=bs and kvbs", "-qscale=bs or kvbs",
     Feature::Kind::kOther, Feature::Directions::kForward,
     [](const fmha_problem& p) {
       return p.scaling == FMHA_PER_BLOCK || p.scaling == FMHA_PER_PAGE;
     }},
    {FMHA_FEATURE_FP32_OUTPUT, "fp32_output", 'o', "O in fp32", "O in fp32", Feature::Kind::kOther,
     Feature::Directions::kForward, [](const fmha_problem& p) { return p.fp32_output != 0; }},
    {FMHA_FEATURE_BATCH_INVARIANT, "batch_invariant", 'i', "-batch_invariant", "-batch_invariant",
     Feature::Kind::kOther, Feature::Directions::kForward,
     [](const fmha_problem& p) { return p.batch_invariant != 0; }},
    {FMHA_FEATURE_SINKS, "sinks", 'z', "-init_sink", "-init_sink", Feature::Kind::kOther,
     Feature::Directions::kBoth, [](const fmha_problem& p) { return p.has_sinks != 0; }},
    {FMHA_FEATURE_MASKS, "masks", 'm', "masks beyond a window", "sink keys, -chunk or this -mask",
     Feature::Kind::kOther, Feature::Directions::kBoth,
     [](const fmha_problem& p) { return has_pattern(p); }},
    {FMHA_FEATURE_V_IN_K, "v_in_k", 'l', "-v_in_k", "-v_in_k", Feature::Kind::kOther,
     Feature::Directions::kBoth, [](const fmha_problem& p) { return p.v_in_k != 0; }},
    {FMHA_FEATURE_TOPK, "topk", 'x', "-topk", "-topk", Feature::Kind::kOther,
     Feature::Directions::kBoth, [](const fmha_problem& p) { return p.topk != 0; }},
    {FMHA_FEATURE_FP8_LATENT, "fp8_latent", 'f', "-kv_prec=fp8_ds_mla", "-kv_prec=fp8_ds_mla",
     Feature::Kind::kOther, Feature::Directions::kForward,
     [](const fmha_problem& p) { return p.fp8_latent != 0; }}};

#ifndef FMHA_AT_RUN_TIME
// Why `topk`, `v_in_k` or `fp8_latent` contradicts the rest of a problem, or null.
constexpr const char* latent_contradiction(const fmha_problem& p) {
  if (p.topk < 0 || p.topk > INT32_MAX) return "topk must be from 0 to 2^31 - 1";
  if (p.topk > 0 && (p.indices.batch < 0 || p.indices.head < 0 || p.indices.row < 0 ||
                     (p.indices.column != 1 && p.topk > 1))) {
    return "indices needs contiguous rows, and no negative stride";
  }
  if (p.v_in_k != 0 && p.d_v > p.d) return "v_in_k needs a d_v of at most d";
  if (p.fp8_latent == 0) return nullptr;
  constexpr int kColumns =
      FMHA_LATENT_CODES + (FMHA_LATENT_ROW_BYTES - FMHA_LATENT_ROPE_OFFSET) / 2;
  if (p.direction != FMHA_FORWARD || p.v_in_k == 0 || p.input_type != FMHA_BF16 ||
      p.d != kColumns || p.d_v != FMHA_LATENT_CODES) {
    return "fp8_latent needs forward, v_in_k, bf16 inputs, d = 576 and d_v = 512";
  }
  if (p.fp8_kv != 0 || p.new_keys != 0) return "fp8_latent takes no fp8_kv and no new_keys";
  if (p.k.column != 1 || (p.k.batch | p.k.head | p.k.row) % 16 != 0) {
    return "fp8_latent needs contiguous rows, and strides of k that are multiples of 16 bytes";
  }
  return nullptr;
}
#endif

// The bits of those that `holds` is true of.
template <class Predicate>
constexpr uint32_t features_where(Predicate holds) {
  uint32_t bits = 0;
  for (const Feature& feature : kFeatureTable) {
    if (holds(feature)) bits |= feature.bit;
  }
  return bits;
}

// What variant/score.hpp computes: all of it, and the part that only adds to a score.
inline constexpr uint32_t kScoreChanges =
    features_where([](const Feature& one) { return one.kind != Feature::Kind::kOther; });
inline constexpr uint32_t kScoreTerms =
    features_where([](const Feature& one) { return one.kind == Feature::Kind::kAddsToScore; });

// What a `_general` instance of any family takes from kernels/variant.
inline constexpr uint32_t kVariantFeatures = kScoreChanges | FMHA_FEATURE_DROPOUT;

constexpr uint32_t features_in(fmha_direction direction) {
  return features_where([&](const Feature& one) { return one.applies_to(direction); });
}

#ifndef FMHA_AT_RUN_TIME
constexpr uint32_t features_needed(const fmha_problem& problem, bool limits_sms) {
  return features_where([&](const Feature& one) {
    if (one.bit == FMHA_FEATURE_SM_COUNT) return limits_sms;
    return one.is_needed != nullptr && one.is_needed(problem);
  });
}
#endif

}  // namespace fmha::kernels
