#include "fuzz/draw.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "fmha/boundary.hpp"
#include "fuzz/handover.hpp"
#include "fuzz/inference.hpp"
#include "fuzz/mask.hpp"
#include "fuzz/shape.hpp"
#include "problem/precision.hpp"
#include "problem/text.hpp"
#include "run/interface.hpp"

namespace fmha::fuzzing {
namespace {

constexpr std::int64_t kCrowdedEvery = 4;

// What to aim at in a backend that lists no kernels.
std::vector<fmha_kernel_info> imagine_kernels(Dice& dice) {
  fmha_kernel_info kernel{};
  kernel.name = "";
  kernel.input_type = dice.among({FMHA_FP16, FMHA_BF16});
  kernel.d = kernel.d_v = dice.among({64, 64, 128, 128, 256});
  kernel.tile_rows = dice.among({64, 128});
  kernel.tile_keys = dice.among({64, 128});
  kernel.feature_bits = ~std::uint32_t{FMHA_FEATURE_FP8_LATENT};  // which needs wider heads
  fmha_kernel_info backward = kernel;
  backward.direction = FMHA_BACKWARD;
  return {kernel, backward};
}

// Those of the pinned flags, whichever the direction turns out to be.
Traits pinned_traits(const Draft& draft) {
  Traits traits = traits_of(draft.pinned, draft.has(kSmCount) && draft.recipe.at(kSmCount) != "0");
  traits.erase(Trait::kDecode);  // backward has such shapes too
  for (const auto& [flag, value] : draft.recipe) {
    const bool of_codes = flag == "squant" || flag.starts_with("range_");
    if (of_codes && !traits.contains(Trait::kFp8Kv)) traits.insert(Trait::kFp8);
  }
  return traits;
}

// Or all of them, if the target takes none.
std::vector<Trait> those_taken(const std::vector<Trait>& traits, const Target& target) {
  std::vector<Trait> taken = traits;
  std::erase_if(taken, [&](Trait trait) {
    return std::ranges::none_of(target.kernels, [&](const auto& one) { return takes(one, trait); });
  });
  return taken.empty() ? traits : taken;
}

// One that takes the pinned flags and the draft's traits, as far as any does.
fmha_kernel_info draw_kernel(const Target& target, const Draft& draft, Dice& dice) {
  using Kernel = const fmha_kernel_info&;
  const Problem& pinned = draft.pinned;
  std::vector kernels = target.kernels.empty() ? imagine_kernels(dice) : target.kernels;
  const auto prefer = [&](auto suits) {
    if (std::ranges::any_of(kernels, suits)) std::erase_if(kernels, std::not_fn(suits));
  };
  if (draft.has("direction")) {
    prefer([&](Kernel k) { return k.direction == to_interface(pinned.direction); });
  }
  if (draft.has("prec")) {
    prefer([&](Kernel k) {
      return backends::takes_type(k, to_interface(pinned.prec), has_fp8_kv(pinned));
    });
  }
  for (const Trait trait : draft.traits) {
    prefer([&](Kernel k) { return info_of(trait).direction.value_or(k.direction) == k.direction; });
  }
  for (const Trait trait : draft.traits) prefer([&](Kernel k) { return takes(k, trait); });
  if (draft.has("d")) prefer([&](Kernel k) { return k.d >= pinned.d; });
  if (draft.has("d_v")) prefer([&](Kernel k) { return k.d_v >= pinned.d_v; });

  fmha_kernel_info kernel = dice.among(kernels);
  const Tile usual;
  if (kernel.tile_rows < 1) kernel.tile_rows = static_cast<std::int32_t>(usual.rows);
  if (kernel.tile_keys < 1) kernel.tile_keys = static_cast<std::int32_t>(usual.keys);
  return kernel;
}

bool has_codes_for(Trait trait, const Draft& draft) {
  const bool narrow = backends::is_fp8(draft.kernel.input_type);
  const bool fp8_kv = draft.uses(Trait::kFp8Kv);
  if (trait == Trait::kFp32Output) return draft.uses(Trait::kFp8) || (narrow && !fp8_kv);
  if (trait != Trait::kHeadScales && trait != Trait::kFineScales) return true;
  return narrow || fp8_kv || draft.uses(Trait::kFp8);
}

// Adds to those that it must have. `able` is the draft's kernel, with all the features allowed.
void draw_traits(Draft& draft, const fmha_kernel_info& able, int attempt, Dice& dice) {
  const double boldness = dice.chance(0.2) ? 0 : std::pow(0.9, attempt);
  const auto consider = [&](Trait trait, double odds) {
    if (dice.chance(odds) && takes(able, trait) && !clashes(trait, draft.traits) &&
        has_codes_for(trait, draft)) {
      draft.traits.insert(trait);
    }
  };
  for (const TraitInfo& info : all_traits()) consider(info.trait, info.odds * boldness);
  const bool needs_codes = backends::is_fp8(able.input_type) || draft.uses(Trait::kHeadScales) ||
                           draft.uses(Trait::kFineScales);
  if (needs_codes && !draft.uses(Trait::kFp8Kv)) {
    draft.traits.insert(takes(able, Trait::kFp8) ? Trait::kFp8 : Trait::kFp8Kv);
  }
  if (draft.uses(Trait::kSharedPrefix)) draft.traits.insert(Trait::kPages);
  if (draft.uses(Trait::kFp8Latent)) draft.traits.insert(Trait::kVInK);
  // These mostly come together in use.
  if (draft.uses(Trait::kRope)) consider(Trait::kAppend, 0.5 * boldness);
  if (draft.uses(Trait::kAppend)) consider(Trait::kRope, 0.4 * boldness);
  const auto is_inference = [](Trait trait) { return info_of(trait).direction == FMHA_FORWARD; };
  if (std::ranges::any_of(draft.traits, is_inference)) consider(Trait::kDecode, 0.5);
}

void draw_layouts(Draft& draft, Dice& dice) {
  if (dice.chance(0.5)) draft.put("iperm", 0);
  if (dice.chance(0.5)) draft.put("operm", 0);
  if (draft.uses(Trait::kVColumns)) draft.put("vlayout", "c");
}

// Half are of zero mean and mild, where the check is at its sharpest.
void draw_inputs(Draft& draft, bool forward, Dice& dice) {
  draft.put("seed", dice.between(1, 999'999));
  if (draft.uses(Trait::kBias) && !draft.has("bias") && dice.chance(0.25)) {
    draft.put("init", "masked-bias");
  }
  if (dice.chance(0.35)) return;
  if (dice.chance(0.4)) return draft.put("init", dice.among({"ni", "ui", "uf", "tf"}));
  // Scores in the tens of thousands leave an fp32 LSE too coarse for any backward.
  if (forward && dice.chance(0.1)) return draft.put("init", dice.among({"low:60000", "ufq"}));
  // 8 bits are too coarse for the positions that `edges` encodes.
  if (!has_8_bit_keys(make_problem(draft.recipe)) && dice.chance(0.15))
    return draft.put("init", "edges");
  draft.put("init", dice.among({"sharp", "outliers", "low", "high", "low:1000", "ramp"}));
}

// With large inputs, a large scale or a rare keep could take a true gradient past fp16.
void draw_scores(Draft& draft, bool forward, Dice& dice) {
  const Init init = make_problem(draft.recipe).init;
  const bool mild = init == Init::kNormal || init == Init::kNormalInteger ||
                    init == Init::kUniformInteger || init == Init::kTrigonometric;
  const bool negative = draft.uses(Trait::kNegativeScale);
  if (init != Init::kFp8Range && (negative || dice.chance(0.25))) {
    const double scale =
        mild && dice.chance(0.3) ? dice.among({0.001, 0.5, 1.0}) : dice.among({0.03, 0.1, 0.25});
    draft.put("scale", fmt::format("{}", negative ? -scale : scale));
  }
  for (const TraitInfo& info : all_traits()) {
    if (info.flag != nullptr && draft.uses(info.trait))
      draft.put(info.flag, dice.among(info.values));
  }
  if (draft.uses(Trait::kBias) || init == Init::kMaskedBias || (draft.pinned.dbias && !forward)) {
    draft.put("bias", dice.among({"e", "e:1", "e:2"}));
  } else if (draft.uses(Trait::kAlibi)) {
    draft.put("bias", dice.among({"a", "a:1"}));
  }
  const bool has_matrix = draft.has("bias") && is_elementwise(parse_bias(draft.recipe.at("bias")));
  if (!forward && draft.uses(Trait::kSinks) && dice.chance(0.7)) draft.put("sink_grad", 1);
  if (!forward && has_matrix && dice.chance(0.6)) draft.put("dbias", 1);
  if (draft.uses(Trait::kDropout)) {
    draft.put("p_drop",
              mild && dice.chance(0.1) ? "0.9" : dice.among({"0.004", "0.1", "0.25", "0.5"}));
    if (dice.chance(0.5)) draft.put("drop_seed", std::to_string(dice.bits()));
    if (dice.chance(0.5)) draft.put("drop_offset", std::to_string(dice.bits()));
    if (dice.chance(0.3)) draft.put("drop_prefs", 1);
  }
}

// Everything but the sizes.
void draw_flags(Draft& draft, const Target& target, Dice& dice) {
  draft.put("direction", draft.kernel.direction == FMHA_FORWARD ? "fwd" : "bwd");
  draw_precision(draft, dice);
  const bool forward = parse_direction(draft.recipe.at("direction")) == Direction::kForward;
  draw_mask(draft, dice);
  draw_layouts(draft, dice);
  draw_inputs(draft, forward, dice);
  draw_scales(draft, dice);
  draw_scores(draft, forward, dice);
  draw_cache(draft, dice);
  // Without -lse the check needs a second plan, which a library may have to compile.
  if (forward && dice.chance(target.kernels.empty() ? 0.8 : 0.5)) draft.put("lse", 1);
  if (!forward && draft.uses(Trait::kDeterministic)) draft.put("deterministic", 1);
  if (draft.uses(Trait::kFewSms)) draft.put(kSmCount, dice.among({1, 1, 2, 2, 3, 5, 7}));
}

struct Allowance {
  Bounds bounds;
  double ms;
};

Allowance draw_allowance(const Target& target, Tile tile, bool crowded, Dice& dice) {
  constexpr std::int64_t kAnyDim = 1 << 10;
  const std::int64_t edge = std::max(tile.rows, tile.keys);
  const bool degenerate = dice.chance(0.18);
  if (crowded) {
    Tile largest = tile;  // dispatch may take any kernel
    for (const fmha_kernel_info& kernel : target.kernels) {
      largest = {std::max<std::int64_t>(largest.rows, kernel.tile_rows),
                 std::max<std::int64_t>(largest.keys, kernel.tile_keys)};
    }
    if (target.kernels.empty()) largest = {};
    const auto tiles = static_cast<std::int64_t>(target.sms * dice.spread(1, 2.2)) + 1;
    const std::int64_t sequences = dice.among({2, 6, 24});
    return {{3 * edge, sequences, 1, kAnyDim, degenerate, tiles, largest}, dice.spread(18, 100)};
  }
  if (dice.chance(0.08)) return {{4200, 1, 1, kAnyDim, degenerate}, dice.spread(30, 250)};
  if (dice.chance(0.3)) return {{9 * edge, 3, 2, kAnyDim, degenerate}, dice.spread(15, 60)};
  return {{dice.between(edge / 2 + 2, 4 * edge), 5, 3, kAnyDim, degenerate}, dice.spread(5, 25)};
}

// dV sums a KV head's rows, and on inputs with a mean that sum must fit fp16.
bool sums_fit(const Problem& p) {
  constexpr std::int64_t kMostRows = 1 << 14;
  return p.direction == Direction::kForward || p.s * (p.h / p.h_k) <= kMostRows;
}

// Draws shapes within ever tighter bounds until one is cheap enough. Pins may leave none that is.
Case draw_sizes(const Draft& flags, const Target& target, const std::string& kernel,
                Allowance allowance, Dice& dice) {
  constexpr int kMostShapes = 40;
  constexpr double kEmulatorPatience = 12;
  Bounds& bounds = allowance.bounds;
  if (target.emulated) allowance.ms *= kEmulatorPatience;
  std::optional<Case> last_valid;
  for (int shape = 1;; ++shape) {
    Draft draft = flags;
    draw_shape(draft, bounds, dice);
    draw_rotation(draft, dice);
    draw_step(draft, dice);
    Case one = make_case(target, std::move(draft.recipe), kernel);
    one.focus = draft.focus;
    const Problem& p = one.problem;
    if (!why_unfit(one) && sums_fit(p)) {
      if (count_tiles(p, bounds.tile) >= bounds.tiles &&
          host_ms(one, target, flags.tile()) <= allowance.ms) {
        return one;
      }
      last_valid = one;
    }
    if (shape == kMostShapes) return last_valid.value_or(one);
    bounds.length = std::max<std::int64_t>(bounds.length * 7 / 8, 2);
    if (bounds.tiles > 0 && shape % 7 == 0) {
      bounds.head_dim =
          std::max<std::int64_t>(std::min<std::int64_t>(bounds.head_dim, flags.kernel.d) / 2, 16);
    }
  }
}

}  // namespace

Case draw_case(const Target& target, const Pins& pins, Ticket ticket, const Focus& focus) {
  Dice dice(hash_at(hash_at(hash_at(ticket.seed, 0), ticket.number), ticket.attempt));
  Draft draft{};
  for (const auto& [flag, values] : pins) draft.recipe[flag] = dice.among(values);
  draft.pinned = make_problem(draft.recipe);
  draft.traits = pinned_traits(draft);
  if (!focus.empty()) {
    draft.focus = dice.among(those_taken(dice.among(focus), target));
    draft.traits.insert(*draft.focus);
  }
  if (draft.uses(Trait::kFp32Output)) draft.traits.insert(Trait::kFp8);
  draft.kernel = draw_kernel(target, draft, dice);

  const bool by_name = target.only_by_name || dice.chance(0.5);
  fmha_kernel_info able = draft.kernel;
  if (!by_name && dice.chance(0.5)) {
    for (const fmha_kernel_info& kernel : target.kernels) able.feature_bits |= kernel.feature_bits;
  }
  draw_traits(draft, able, ticket.attempt, dice);
  const bool crowded = ticket.number % kCrowdedEvery == kCrowdedEvery - 1;
  draw_flags(draft, target, dice);
  const Allowance allowance = draw_allowance(target, draft.tile(), crowded, dice);
  Case sized = draw_sizes(draft, target, by_name ? draft.kernel.name : "", allowance, dice);
  draw_handover(sized.recipe, *target.backend, dice);
  sized.problem = make_problem(sized.recipe);
  return sized;
}

}  // namespace fmha::fuzzing
