#include "selftest/scenes.hpp"

#include <fmt/core.h>

#include "problem/latent.hpp"
#include "problem/lengths.hpp"
#include "problem/precision.hpp"
#include "problem/text.hpp"

namespace fmha::selftest {
namespace {

constexpr Mask kCausalMask = {Alignment::kTopLeft, -1, 0};
constexpr Mask kBottomRightMask = {Alignment::kBottomRight, -1, 0};

// Another order of fp32 adds changes about one bf16 result in 10^4, so this many show it surely.
constexpr std::int64_t kElementsToShowOrder = 400'000;

constexpr std::int64_t kGridWidth = 12;

// Three sequences, each with a few rows of padding after its keys. None ends with a tile.
void pack(Problem& p) {
  p.lengths = LengthsIn::kHost;  // where a fault can change them
  p.group_mode = true;
  p.given.s = {p.s / 2 | 1, p.s / 8 | 1, p.s * 3 / 8 | 1};
  p.given.s_k = p.given.s;
  for (const std::int64_t keys : p.given.s_k) p.given.s_kpad.push_back(keys + 3);
  resolve_lengths(p, false);
}

// A few queries of two heads on each of two long sequences.
void decode(Problem& p, std::int64_t queries) {
  p.b = p.h = 2;
  p.s = queries;
}

void append(Problem& p) {
  decode(p, 7);
  p.s_knew = p.s;
  p.rotary_dim = p.d / 2;
  p.mask = kBottomRightMask;
}

// What is wrong at one edge of a mask shows in few rows.
void shorten(Problem& p, const Mask& mask) {
  p.s = p.s_k = p.s / 3 / kGridWidth * kGridWidth;
  p.mask = mask;
}

void add_feature(Scene scene, Problem& p) {
  switch (scene) {
    case Scene::kPlain:
      break;
    case Scene::kFewQueries:
      p.s = 64;
      break;
    case Scene::kCausal:
      p.s_k = p.s + 3;
      p.mask = kBottomRightMask;
      break;
    case Scene::kWindow:  // no row sees the last keys
      p.s_k = p.s + p.s / 4;
      p.mask = {Alignment::kTopLeft, p.s / 2, p.s / 16};
      break;
    case Scene::kBlindRows:  // and one tile has rows of both kinds
      p.s_k = p.s - (p.s / 2 | 1);
      p.mask = kBottomRightMask;
      break;
    case Scene::kGrouped:
      p.h = 4;
      p.h_k = 2;
      p.operm = Layout::kBshd;
      p.mask = kCausalMask;
      break;
    case Scene::kDropout:
      p.h = p.h_k = 2;
      p.p_drop = 0.1;
      p.drop_offset = 4;
      p.mask = kCausalMask;
      break;
    case Scene::kAlibi:
      p.h = p.h_k = 3;
      p.bias = Bias::kAlibi;
      p.mask = kCausalMask;
      break;
    case Scene::kSoftCap:
      p.logits_soft_cap = 5;  // a larger one leaves N(0,1) scores almost as they are
      p.mask = kCausalMask;
      break;
    case Scene::kBias:
      p.h = p.h_k = 2;
      p.bias = Bias::kMatrixPerHead;
      p.dbias = p.direction == Direction::kBackward;
      p.mask = kCausalMask;
      break;
    case Scene::kSinks:  // the first rows see nothing else
      shorten(p, kBottomRightMask);
      p.b = p.h = 2;
      p.s_k -= 9;
      p.logits_soft_cap = 5;
      p.init_sink = true;
      p.sink_grad = p.direction == Direction::kBackward;
      if (p.direction == Direction::kForward) p.num_splits = 2;
      break;
    case Scene::kSinkKeys:
      shorten(p, {Alignment::kBottomRight, p.s / 16, 0, 4});
      break;
    case Scene::kChunks:
      shorten(p, kBottomRightMask);
      p.chunk = p.s / 3 | 1;
      break;
    case Scene::kPrefix:
      shorten(p, parse_mask(fmt::format("prefix:{}", p.s / 8)));
      break;
    case Scene::kAnswers:
      shorten(p, parse_mask(fmt::format("answers:{}:{}", p.s / 8, p.s / 16)));
      break;
    case Scene::kNeighbours:
      shorten(p, parse_mask(fmt::format("near:{}:5", kGridWidth)));
      break;
    case Scene::kTree:  // so few keys that one more shows in 8 bits too
      p.mask = parse_mask("tree:2");
      p.s = 31;
      p.s_k = 40;
      break;
    case Scene::kBlocks:
      shorten(p, parse_mask("blocks:32:0.4"));
      p.h = 2;
      break;
    case Scene::kVInK:
      shorten(p, kBottomRightMask);
      p.h = 2;
      p.d_v = p.d - 8;
      p.v_in_k = true;
      break;
    case Scene::kTopk:  // the first rows see fewer keys than a list holds, and some keys are in
                        // none
      shorten(p, kBottomRightMask);
      p.h = 4;
      p.h_k = 2;
      p.topk = 12;
      break;
    case Scene::kPacked:
      pack(p);
      break;
    case Scene::kDeviceLengths:
      p.lengths = LengthsIn::kDevice;
      p.given.q_eff_lens = {p.s / 2 | 1, p.s / 8 | 1};
      p.given.kv_eff_lens = {p.s, p.s - 1};
      resolve_lengths(p, false);
      break;
    case Scene::kDeterministic:
      p.h = p.h_k = (kElementsToShowOrder - 1) / (p.s * p.d) + 1;
      p.deterministic = true;
      break;
    case Scene::kSplit:  // no row sees the first split
      decode(p, 16);
      p.num_splits = 4;
      p.mask = {Alignment::kBottomRight, p.s_k / 2, 0};
      break;
    case Scene::kPaged:  // the last page is not full
      decode(p, 64);
      p.s_k |= 1;
      p.page_block_size = 16;
      p.lengths = LengthsIn::kHost;
      break;
    case Scene::kAppend:
      append(p);
      p.cache_batch_idx = true;
      break;
    case Scene::kUnevenAppend:
      append(p);
      p.lengths = LengthsIn::kDevice;
      p.given.s_knew = {p.s_knew, 2};
      resolve_lengths(p, false);
      break;
    case Scene::kSharedPrefix:  // it ends within a page
      decode(p, 4);
      p.page_block_size = 16;
      p.shared_prefix = p.s_k / 2 | 1;
      p.lengths = LengthsIn::kHost;
      break;
    case Scene::kBatchInvariant:
      decode(p, 16);
      p.batch_invariant = true;
      p.lengths = LengthsIn::kDevice;
      p.given.kv_eff_lens = {p.s_k, p.s_k / 2};
      resolve_lengths(p, false);
      break;
    case Scene::kRepeated:
      p.h = p.h_k = 3;
      p.s = p.s_k = 100;
      p.mask = kCausalMask;
      break;
    case Scene::kFp8Cache:
      append(p);
      p.kv_prec = Precision::kFp8;
      p.range_k = 8;
      p.range_v = 12;
      break;
    case Scene::kFp8Latent:
      decode(p, 2);
      p.s_k = p.s_k / 4 | 1;
      p.d = LatentRow::kColumns;
      p.d_v = LatentRow::kCodes;
      p.v_in_k = p.fp8_latent = true;
      p.page_block_size = 64;
      break;
    case Scene::kHeadScales:
      decode(p, 16);
      p.h = 4;
      p.h_k = 2;
      p.scaling = Scaling::kHead;
      break;
    case Scene::kBlockScales:
      p.scaling = Scaling::kBlock;
      break;
    case Scene::kPageScales:
      decode(p, 16);
      p.page_block_size = 16;
      p.scaling = Scaling::kPage;
      break;
    case Scene::kFloatOutput:
      decode(p, 16);
      p.prec = Precision::kFp8Fp32;
      break;
    case Scene::kScaled:  // the data would give all nearly the same scale
      p.range_q = 6;
      p.range_k = 8;
      p.range_v = 12;
      break;
    case Scene::kScaledOutput:  // the first rows saturate
      p.range_o = 1;
      p.mask = kCausalMask;
      break;
  }
}

}  // namespace

bool can_stage(Scene scene, Precision precision) {
  if (scene == Scene::kScaledOutput) return has_8_bit_output(precision);
  if (scene == Scene::kFloatOutput) return precision == Precision::kFp8;
  if (scene == Scene::kFp8Cache) return !is_8_bit(precision);
  if (scene == Scene::kFp8Latent) return precision == Precision::kBf16;
  return scene < Scene::kScaled || is_8_bit(precision);
}

Precision staged_for(const Problem& problem) {
  return problem.prec == Precision::kFp8Fp32 ? Precision::kFp8 : problem.prec;
}

Problem problem_of(Scene scene, Direction direction, const Problem& size) {
  Problem p;
  p.direction = direction;
  p.b = p.h = p.h_k = 1;
  p.s = p.s_k = size.s;
  p.d = p.d_v = size.d;
  p.prec = size.prec;
  p.seed = size.seed;
  p.lse = direction == Direction::kForward;
  add_feature(scene, p);
  return p;
}

}  // namespace fmha::selftest
