#include "variations.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "device/hash.hpp"
#include "fmha/backend.h"

namespace fmha::testing {
namespace {

void group(Problem& p) {
  p.group_mode = true;
  p.b = 5;
  p.seqlens_q = {p.s / 3 + 1, 0, p.s, 5, 2};
  p.seqlens_k = {p.s_k, 7, p.s_k / 2 + 1, 0, 3};
}

void padded_group(Problem& p) {
  group(p);
  p.s_qpad = p.seqlens_q;
  p.s_kpad = p.seqlens_k;
  for (std::int64_t n = 0; n < p.b; ++n) {
    p.s_qpad[n] += n * 5 % 4;
    p.s_kpad[n] += 9 - 2 * n;
  }
}

void effective_lengths(Problem& p) {
  p.b = 3;
  p.seqlens_q = {p.s / 2, 0, p.s * 7 / 8};
  p.seqlens_k = {p.s_k * 7 / 8, p.s_k / 4, p.s_k / 3};
}

void padded_batch(Problem& p) {
  p.b = 2;
  p.seqlens_k = {p.s_k / 2, p.s_k};
  p.s_qpad.assign(2, p.s + 3);
  p.s_kpad.assign(2, p.s_k + 10);
}

template <Bias Kind, bool Gradient = false>
void bias(Problem& p) {
  p.bias = Kind;
  p.dbias = Gradient && p.direction == Direction::kBackward;
  p.b = std::max<std::int64_t>(p.b, 2);
}

void dropout_in_memory(Problem& p) {
  p.p_drop = 0.6;
  p.drop_seed = 0x8765432100000007;
  p.drop_offset = 0x1234567800000009;
  p.drop_prefs = true;
}

// Sequences come first, because they set b.
constexpr Variation kVariations[] = {
    {"Group", FMHA_FEATURE_SEQUENCES, group},
    {"PaddedGroup", FMHA_FEATURE_SEQUENCES, padded_group},
    {"EffectiveLengths", FMHA_FEATURE_SEQUENCES, effective_lengths},
    {"PaddedBatch", FMHA_FEATURE_SEQUENCES, padded_batch},
    {"Bias", FMHA_FEATURE_BIAS, bias<Bias::kMatrix, true>},
    {"BiasPerHead", FMHA_FEATURE_BIAS, bias<Bias::kMatrixPerHead>},
    {"BiasPerEntry", FMHA_FEATURE_BIAS, bias<Bias::kMatrixPerEntry, true>},
    {"Alibi", FMHA_FEATURE_ALIBI, bias<Bias::kAlibi>},
    {"AlibiPerEntry", FMHA_FEATURE_ALIBI, bias<Bias::kAlibiPerEntry>},
    {"SoftCap", FMHA_FEATURE_SOFT_CAP, [](Problem& p) { p.logits_soft_cap = 2.5; }},
    {"Dropout", FMHA_FEATURE_DROPOUT, [](Problem& p) { p.p_drop = 0.2; }},
    {"DropoutInMemory", FMHA_FEATURE_DROPOUT, dropout_in_memory},
    {"Deterministic", FMHA_FEATURE_DETERMINISTIC,
     [](Problem& p) { p.deterministic = p.direction == Direction::kBackward; }},
    {"VByColumns", FMHA_FEATURE_V_COLUMNS, [](Problem& p) { p.v_by_columns = true; }},
    {"NegativeScale", FMHA_FEATURE_NEGATIVE_SCALE, [](Problem& p) { p.scale = -0.125; }}};

}  // namespace

std::span<const Variation> variations() { return kVariations; }

Problem mixed(Problem problem, std::uint32_t features, std::uint64_t seed) {
  std::map<std::uint32_t, std::vector<Variation>> alternatives;
  for (const Variation& variation : kVariations) {
    if ((variation.feature & features) == 0) continue;
    const bool alibi = variation.feature == FMHA_FEATURE_ALIBI;
    alternatives[alibi ? std::uint32_t{FMHA_FEATURE_BIAS} : variation.feature].push_back(variation);
  }
  for (const auto& [feature, choices] : alternatives) {
    const std::uint64_t draw = hash_at(seed, feature);
    if (seed == 0 || draw % 3 != 0) choices[draw / 3 % choices.size()].change(problem);
  }
  return problem;
}

}  // namespace fmha::testing
