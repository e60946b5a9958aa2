#include "fuzz/inference.hpp"

#include <algorithm>

#include "fmha/boundary.hpp"
#include "problem/cache.hpp"
#include "problem/latent.hpp"
#include "problem/length_list.hpp"
#include "problem/magnitudes.hpp"
#include "problem/mask_rules.hpp"
#include "problem/precision.hpp"
#include "problem/text.hpp"

namespace fmha::fuzzing {
namespace {

const char* draw_fp8_precision(fmha_type of_kernel, Dice& dice) {
  if (of_kernel == FMHA_E5M2 || (of_kernel != FMHA_E4M3 && dice.chance(0.3))) return "bf8";
  return dice.among({"fp8", "fp8bf16"});
}

std::int64_t draw_page_size(std::int64_t tile, Dice& dice) {
  if (dice.chance(0.5)) return dice.among({1, 1, 2, 4, 8, 16, 16, 16, 32, 64, 128, 256, 1024});
  if (dice.chance(0.3)) return std::max<std::int64_t>(tile + dice.between(-1, 1), 1);
  return static_cast<std::int64_t>(dice.spread(2, 400));
}

std::int64_t draw_new_keys(Dice& dice) {
  if (dice.chance(0.2)) return -1;
  return dice.chance(0.3) ? 1 : static_cast<std::int64_t>(dice.spread(2, 150));
}

}  // namespace

void draw_precision(Draft& draft, Dice& dice) {
  if (draft.uses(Trait::kFp8Latent)) {
    draft.put("prec", "bf16");
    draft.put("kv_prec", kLatentPrecision);
    draft.put("d", LatentRow::kColumns);
    draft.put("d_v", LatentRow::kCodes);
  }
  const fmha_type type = draft.kernel.input_type;
  const bool fp8_kv = draft.uses(Trait::kFp8Kv);
  const bool fp16 = fp8_kv && backends::is_fp8(type) ? dice.chance(0.5) : type == FMHA_FP16;
  const char* wide = fp16 ? "fp16" : "bf16";
  if (fp8_kv) draft.put("kv_prec", "fp8");
  if (draft.uses(Trait::kFp32Output)) draft.put("prec", "fp8fp32");
  draft.put("prec", draft.uses(Trait::kFp8) ? draw_fp8_precision(type, dice) : wide);
}

// The small ranges saturate N(0,1), and the large ones leave it few codes.
void draw_scales(Draft& draft, Dice& dice) {
  const Problem p = make_problem(draft.recipe);
  if (!has_8_bit_keys(p)) return;
  if (draft.uses(Trait::kHeadScales)) draft.put("squant", "ph");
  if (draft.uses(Trait::kFineScales)) {
    const bool by_page =
        draft.uses(Trait::kSharedPrefix) || (draft.uses(Trait::kPages) && dice.chance(0.7));
    draft.put("squant", by_page ? "kvbs" : "bs");
  }
  const bool must_not_saturate = dictates_scores(p.init);
  const bool has_range = std::max({p.range_q, p.range_k, p.range_v, p.range_p, p.range_o}) > 0;
  if (!has_range && !must_not_saturate && dice.chance(0.2)) return draft.put("squant", 0);
  if (dice.chance(0.5)) return;
  const auto draw_range = [&](const char* flag) {
    if (dice.chance(0.4)) draft.put(flag, dice.among({"0.75", "2", "5", "16", "100", "3000"}));
  };
  // -init=ufq fills the range, and scores in the millions leave nothing to judge.
  if (!must_not_saturate && p.init != Init::kFp8Range) {
    draw_range("range_q");
    draw_range("range_k");
  }
  draw_range("range_v");
  draw_range("range_o");
  if (dice.chance(0.4)) draft.put("range_p", dice.among({"1", "1.5", "2", "16", "448"}));
}

void draw_cache(Draft& draft, Dice& dice) {
  if (draft.uses(Trait::kSplits)) {
    // The large counts are more than most cases have tiles of keys.
    draft.put("num_splits", dice.chance(0.7) ? dice.between(2, 8) : dice.among({13, 33, 64, 128}));
  } else if (draft.uses(Trait::kDecode) && dice.chance(0.15)) {
    draft.put("num_splits", 1);
  }
  if (draft.uses(Trait::kPages))
    draft.put("page_block_size", draw_page_size(draft.tile().keys, dice));
  if (draft.uses(Trait::kSlots)) draft.put("cache_batch_idx", 1);
  if (draft.uses(Trait::kAppend) && !draft.uses(Trait::kUnevenAppend))
    draft.put("s_knew", draw_new_keys(dice));
}

void draw_rotation(Draft& draft, Dice& dice) {
  if (!draft.uses(Trait::kRope)) return;
  const std::int64_t pairs = std::max<std::int64_t>(make_problem(draft.recipe).d / 2, 2);
  draft.put("rotary_dim", 2 * (dice.chance(0.6) ? dice.among({pairs, pairs, pairs / 2})
                                                : dice.between(1, pairs)));
  if (dice.chance(0.5)) draft.put("rotary_interleaved", 0);
}

void draw_step(Draft& draft, Dice& dice) {
  constexpr std::int64_t kMostListed = 400;
  if (!draft.uses(Trait::kUnevenAppend) && !draft.uses(Trait::kSharedPrefix)) return;
  Problem p = make_problem(draft.recipe);
  if (p.b > kMostListed || why_invalid(p)) return;
  const bool one_for_each_query = dice.chance(0.5);
  std::vector<std::int64_t> counts;
  std::int64_t longest = 1;
  for (const Sequence& one : every_sequence(p)) {
    const std::int64_t wanted = one_for_each_query ? one.queries : draw_new_keys(dice);
    counts.push_back(std::clamp<std::int64_t>(wanted, 0, one.keys));
    longest = std::max(longest, one.keys);
  }
  if (draft.uses(Trait::kUnevenAppend)) draft.put("s_knew", spell_lengths(counts) + ":");
  if (!draft.uses(Trait::kSharedPrefix)) return;
  const std::int64_t keys = dice.between(1, longest + 1);
  const std::int64_t page = std::max<std::int64_t>(p.page_block_size, 1);
  p.shared_prefix = dice.chance(0.5) ? keys : std::max(keys / page * page, page);
  const std::int64_t visible = leaves_band(p) ? shared_visible_keys(p) : 0;
  draft.put("shared_prefix", visible > 0 ? visible : p.shared_prefix);
}

}  // namespace fmha::fuzzing
