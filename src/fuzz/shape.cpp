#include "fuzz/shape.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "fmha/boundary.hpp"
#include "problem/text.hpp"

namespace fmha::fuzzing {
namespace {

using Lengths = std::vector<std::int64_t>;

constexpr std::int64_t kDimStep = 8, kUsualHeadDim = 256;
constexpr std::int64_t kLongestList = 400;

// Mostly those for which dispatch takes this kernel and not a narrower one.
std::int64_t draw_head_dim(std::int64_t most, std::int64_t step, Dice& dice) {
  const std::int64_t steps = std::max<std::int64_t>(most / step, 1);
  if (dice.chance(0.35)) return steps * step;
  const std::int64_t least = dice.chance(0.6) ? steps / 2 + 1 : 1;
  return dice.between(least, steps) * step;
}

// A kernel for 8-bit inputs alone is likely to need rows of whole 16-byte pieces.
void draw_head_dims(Draft& draft, std::int64_t most, Dice& dice) {
  const bool coarse = backends::is_fp8(draft.kernel.input_type) && dice.chance(0.8);
  const std::int64_t step = coarse ? 2 * kDimStep : kDimStep;
  // Wide heads leave little of a case's time for its lengths.
  if (draft.kernel.d > kUsualHeadDim && dice.chance(0.6)) most = std::min(most, kUsualHeadDim);
  draft.put("d", draw_head_dim(std::min<std::int64_t>(draft.kernel.d, most), step, dice));
  if (draft.uses(Trait::kVInK)) most = std::min(most, make_problem(draft.recipe).d);
  if (draft.kernel.d_v < std::min<std::int64_t>(draft.kernel.d, most) || dice.chance(0.3)) {
    draft.put("d_v", draw_head_dim(std::min<std::int64_t>(draft.kernel.d_v, most), step, dice));
  }
}

// The lengths that the queries or the keys may have.
struct Span {
  std::int64_t whole_units(std::int64_t length) const { return (length + unit - 1) / unit * unit; }

  std::int64_t least, most, tile;
  std::int64_t unit = 1;
};

struct Spans {
  bool may_be_alike() const { return queries.least == keys.least && queries.most == keys.most; }

  Span queries, keys;
};

Span query_span(const Draft& draft, const Bounds& bounds, Dice& dice) {
  if (!draft.uses(Trait::kDecode)) return {0, bounds.length, draft.tile().rows};
  return {0, dice.chance(0.45) ? 1 : dice.between(2, kMostDecodeQueries), draft.tile().rows};
}

Span key_span(const Draft& draft, const Bounds& bounds) {
  std::int64_t appended = draft.pinned.s_knew;  // the most of a list, which only a pin is so far
  if (draft.has("s_knew") && draft.pinned.given.s_knew.empty()) {
    appended = std::abs(parse_integer(draft.recipe.at("s_knew"), -1, kMaxSize));
  }
  const std::int64_t most =
      draft.uses(Trait::kDecode) ? std::max(6 * bounds.length, 3 * kFewKeys) : bounds.length;
  return {appended, std::max(most, appended), draft.tile().keys};
}

// A grid has whole rows, and a tree no more queries than keys.
Spans draw_spans(const Draft& draft, const Bounds& bounds, Dice& dice) {
  Spans spans = {query_span(draft, bounds, dice), key_span(draft, bounds)};
  const Mask mask = draft.has("mask") ? parse_mask(draft.recipe.at("mask")) : Mask{};
  if (mask.pattern == Pattern::kNear) {
    spans.keys.unit = mask.size;
    if (spans.may_be_alike()) spans.queries.unit = mask.size;
  }
  if (mask.pattern == Pattern::kTree && dice.chance(0.8)) {
    spans.queries.most = std::min(spans.queries.most, spans.keys.most / 2 + 1);
    const std::int64_t queries = draft.has("s") ? draft.pinned.s : spans.queries.most + 1;
    spans.keys.least = std::max(spans.keys.least, queries);
    spans.keys.most = std::max(spans.keys.most, queries);
  }
  return spans;
}

// From about `least` to about `most`, and more often than not next to the edge of a tile.
std::int64_t draw_length(std::int64_t least, std::int64_t most, std::int64_t tile, Dice& dice) {
  // A fragment's edges stand in for a tile's where none fits.
  const std::int64_t unit = most < tile || dice.chance(0.2) ? 16 : tile;
  if (most < unit || dice.chance(0.35)) return dice.between(least, most);
  const std::int64_t edge =
      dice.between(std::max<std::int64_t>(least / unit, 1), most / unit) * unit;
  return std::max<std::int64_t>(edge + dice.between(-1, 1), 1);
}

// Tiny shapes are cheap, and so would crowd out the others if every case could have them.
std::int64_t draw_size(const Span& span, bool degenerate, Dice& dice) {
  const std::int64_t size = degenerate && dice.chance(0.55)
                                ? dice.among({0, 1, 1, 1, 2, 3, 7})
                                : draw_length(span.most / 3 + 1, span.most, span.tile, dice);
  return span.whole_units(std::max(size, span.least));
}

Lengths draw_lengths(std::int64_t count, const Span& span, Dice& dice) {
  Lengths lengths(std::min(count, kLongestList));
  for (std::int64_t& length : lengths) {
    length =
        dice.chance(0.2) ? dice.among({0, 0, 1}) : draw_length(1, span.most + 1, span.tile, dice);
    length = span.whole_units(std::min(std::max(length, span.least), span.most));
  }
  return lengths;
}

std::string with_colons(const Lengths& list) {
  return fmt::format("{}{}", fmt::join(list, ":"), list.size() == 1 ? ":" : "");
}

Lengths padded(Lengths lengths, Dice& dice) {
  for (std::int64_t& length : lengths) length += dice.among({0, 1, 3, 8, 17});
  return lengths;
}

void draw_listed_groups(Draft& draft, std::int64_t count, const Spans& spans, Dice& dice) {
  const Lengths queries = draw_lengths(count, spans.queries, dice);
  const bool alike = spans.may_be_alike() && dice.chance(0.3);
  const Lengths keys = alike ? queries : draw_lengths(count, spans.keys, dice);
  draft.put("s", with_colons(queries));
  if (!alike) draft.put("s_k", with_colons(keys));
  if (dice.chance(0.3)) draft.put("s_qpad", with_colons(padded(queries, dice)));
  if (dice.chance(0.3)) draft.put("s_kpad", with_colons(padded(keys, dice)));
}

// Effective lengths and pads.
void draw_ragged_batch(Draft& draft, std::int64_t count, Spans spans, Dice& dice) {
  const Problem sized = make_problem(draft.recipe);
  spans.queries.most = sized.s;
  spans.keys.most = sized.s_k;
  const struct {
    const char *effective, *pad;
    Span span;
  } sides[] = {{"q_eff_lens", "s_qpad", spans.queries}, {"kv_eff_lens", "s_kpad", spans.keys}};
  for (const auto& [effective, pad, span] : sides) {
    if (dice.chance(0.65)) {
      draft.put(effective, with_colons(draw_lengths(count, span, dice)));
    }
    if (dice.chance(0.4)) draft.put(pad, std::min(span.most + dice.between(1, 20), kMaxSize));
  }
}

void draw_sequences(Draft& draft, const Bounds& bounds, Dice& dice) {
  const GivenLengths& given = draft.pinned.given;
  const bool pinned_lists = std::max({given.s.size(), given.s_k.size(), given.q_eff_lens.size(),
                                      given.kv_eff_lens.size(), given.s_knew.size()}) > 0 ||
                            std::max(given.s_qpad.size(), given.s_kpad.size()) > 1;
  const bool pinned_count = pinned_lists || draft.has("b");
  const std::int64_t count = pinned_count ? draft.pinned.b : dice.between(1, bounds.sequences);
  const bool free_lengths = !pinned_lists && !draft.has("s") && !draft.has("s_k") &&
                            !draft.has("tokens") && !draft.has("varlen");
  const bool ragged = draft.uses(Trait::kSequences);
  const bool grouped = draft.pinned.group_mode ||
                       (ragged && free_lengths && !draft.has("mode") && dice.chance(0.65));
  const Spans spans = draw_spans(draft, bounds, dice);
  if (grouped && free_lengths && dice.chance(0.8)) {
    return draw_listed_groups(draft, count, spans, dice);
  }
  draft.put("b", count);
  draft.put("s", draw_size(spans.queries, bounds.degenerate, dice));
  if (!spans.may_be_alike() || dice.chance(0.7)) {
    draft.put("s_k", draw_size(spans.keys, bounds.degenerate, dice));
  }
  if (grouped) {
    draft.put(dice.chance(0.5) ? "mode" : "varlen", 1);
  } else if (ragged) {
    draw_ragged_batch(draft, count, spans, dice);
  }
}

// A decode kernel packs a group's heads into its tiles, and the large groups take several.
std::int64_t draw_group(const Draft& draft, Dice& dice) {
  if (!draft.uses(Trait::kDecode)) return dice.among({1, 1, 1, 1, 1, 2, 2, 3, 4, 7, 8});
  return dice.chance(0.6) ? dice.among({1, 2, 4, 7, 8, 16}) : static_cast<int>(dice.spread(3, 72));
}

void draw_heads(Draft& draft, const Bounds& bounds, Dice& dice) {
  std::int64_t group = draw_group(draft, dice);
  if (draft.has("h")) {
    while (draft.pinned.h % group != 0) --group;
    if (group > 1) draft.put("h_k", draft.pinned.h / group);
    return;
  }
  std::int64_t kv_heads = dice.between(1, bounds.kv_heads);
  if (draft.has("h_k")) {
    kv_heads = std::max<std::int64_t>(parse_integer(draft.recipe.at("h_k"), -1, kMaxSize), 1);
  } else if (bounds.tiles > 0) {
    Problem one_group = make_problem(draft.recipe);
    one_group.h = group;
    one_group.h_k = 1;
    const std::int64_t tiles = why_invalid(one_group) ? 0 : count_tiles(one_group, bounds.tile);
    if (tiles > 0) kv_heads = (bounds.tiles + tiles - 1) / tiles;
  }
  draft.put("h", std::min(kv_heads * group, kMaxSize));
  if (group > 1) draft.put("h_k", kv_heads);
}

}  // namespace

void draw_shape(Draft& draft, const Bounds& bounds, Dice& dice) {
  draw_head_dims(draft, bounds.head_dim, dice);
  draw_sequences(draft, bounds, dice);
  draw_heads(draft, bounds, dice);
}

}  // namespace fmha::fuzzing
